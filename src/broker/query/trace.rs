//! Traces one client id's packets on one node.

use super::{AnswerSender, NodeHandle, QueryError, packets};
use crate::api::{EventName, Time, TraceEvent, TraceNote};
use crate::model::ClientId;
use crate::shard::{Command, Traced};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::timeout;

const TRACED_MAX: usize = 4096;

static LAST_ID: AtomicU64 = AtomicU64::new(0);

impl NodeHandle {
    /// Sends `ready`, and then an event for each packet, for `ms` or until the caller has gone.
    pub async fn trace(
        &self,
        id: &str,
        ms: u64,
        payloads: bool,
        out: &AnswerSender,
    ) -> Result<(), QueryError> {
        let (sender, mut source) = mpsc::channel::<(u64, Traced)>(TRACED_MAX);
        let missed = Arc::<AtomicU64>::default();
        let number = LAST_ID.fetch_add(1, Relaxed);
        let sink = {
            let missed = missed.clone();
            move |at_ms, traced| {
                if sender.try_send((at_ms, traced)).is_err() {
                    missed.fetch_add(1, Relaxed);
                }
            }
        };
        let report_missed = async || {
            if missed.load(Relaxed) == 0 {
                return Ok(());
            }
            // The count is taken once there is room, so that the end of the trace cannot lose it.
            drop(out.0.reserve().await);
            let count = missed.swap(0, Relaxed);
            let text =
                format!("{count} packets came faster than they were read, and are left out.");
            let note = TraceEvent::Note(TraceNote { ts: Time::now(), text, node: self.label() });
            out.send((note.name(), note)).await
        };
        let client_id = ClientId::new(id);
        let shard = self.shard_of(&client_id);
        let relay = async {
            let sink = Box::new(sink);
            shard.tell(Command::BeginTrace { id: number, client_id, sink });
            self.wait_for("a shard", shard.ask(Command::Ping)).await?;
            out.send((EventName::Ready, ())).await?;
            while out.0.reserve().await.is_ok() {
                let (at_ms, traced) = source.recv().await.ok_or(QueryError::ShardsStopped)?;
                let event = packets::describe(Time(at_ms), &traced, payloads, self.label());
                out.send((event.name(), event)).await?;
                if source.is_empty() {
                    report_missed().await?;
                }
            }
            Ok(())
        };
        let relayed: Result<(), QueryError> = tokio::select! {
            relayed = timeout(Duration::from_millis(ms), relay) => relayed.unwrap_or(Ok(())),
            () = out.0.closed() => Ok(()),
        };
        shard.tell(Command::EndTrace(number));
        missed.fetch_add(source.len() as u64, Relaxed);
        report_missed().await.and(relayed)
    }
}
