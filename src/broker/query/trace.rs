//! One client id's packets on one node.

use super::{NodeHandle, Out, packets};
use crate::model::{ClientId, wall_us};
use crate::shard::{Command, Traced};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::timeout;

const TRACED_MAX: usize = 4096;

static LAST_ID: AtomicU64 = AtomicU64::new(0);

impl NodeHandle {
    /// The first event is `ready`.
    pub async fn trace(&self, id: &str, ms: u64, payloads: bool, out: &Out) -> Result<(), String> {
        let ((sender, mut source), missed) =
            (mpsc::channel::<(u64, Traced)>(TRACED_MAX), Arc::<AtomicU64>::default());
        let (number, missing) = (LAST_ID.fetch_add(1, Relaxed), missed.clone());
        let sink = move |at_ms, traced| {
            _ = missing.fetch_add(sender.try_send((at_ms, traced)).is_err().into(), Relaxed)
        };
        let report_missed = async || {
            if missed.load(Relaxed) == 0 {
                return Ok(());
            }
            // It is taken once there is room, so that the end of the trace cannot lose it.
            drop(out.0.reserve().await);
            let count = missed.swap(0, Relaxed);
            let text =
                format!("{count} packets came faster than they were read, and are left out.");
            out.send(("note", self.labelled(json!({"ts": wall_us() / 1000, "text": text})))).await
        };
        let client_id = ClientId::new(id);
        let owner = usize::from(self.shared.owner(&client_id));
        let relay = async {
            let sink = Box::new(sink);
            self.shards[owner].tell(Command::BeginTrace { id: number, client_id, sink });
            self.ask(owner, Command::Ping).await?;
            out.send(("ready", ())).await?;
            while out.0.reserve().await.is_ok() {
                let (at_ms, traced) = source.recv().await.ok_or("its shards have stopped")?;
                let (name, data) = packets::describe(at_ms, &traced, payloads);
                out.send((name, self.labelled(data))).await?;
                if source.is_empty() {
                    report_missed().await?;
                }
            }
            Ok(())
        };
        let relayed: Result<(), String> = tokio::select! {
            relayed = timeout(Duration::from_millis(ms), relay) => relayed.unwrap_or(Ok(())),
            () = out.0.closed() => Ok(()),
        };
        self.shards[owner].tell(Command::EndTrace(number));
        missed.fetch_add(source.len() as u64, Relaxed);
        report_missed().await.and(relayed)
    }
}
