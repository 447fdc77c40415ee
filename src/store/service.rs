//! The store's three threads: one writes and syncs, one compacts, one reads backlogs.

use super::{Catalog, Compaction, Disk, SyncMode, Trigger, Writer, load};
use crate::model::{Bodies, Intake, ShardId, StoredId, Ticket, spawn_vital, wall_us};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Records that nobody waits for are written at once after a quiet spell, and else gathered this long.
const GATHER: Duration = Duration::from_millis(2);
/// They are synced within this time.
const LAZY_SYNC: Duration = Duration::from_millis(200);
const WRITE_RETRY: Duration = Duration::from_millis(100);
const LOAD_RETRY: Duration = Duration::from_millis(5);
const COMPACTION_RETRY: Duration = Duration::from_secs(1);

pub struct LoadRequest {
    pub ids: Vec<StoredId>,
    pub answer: Box<dyn FnOnce(Bodies) + Send>,
}

/// It holds at most one request for each queue.
pub type Loads = Sender<LoadRequest>;

pub struct Service {
    intake: Arc<Intake>,
    writer: JoinHandle<io::Result<()>>,
    helpers: [JoinHandle<()>; 2],
    stopping: Arc<AtomicBool>,
}

impl Service {
    /// `synced` is called on the writer's thread, and must not block.
    pub fn start(
        writer: Writer,
        mode: SyncMode,
        trigger: Trigger,
        synced: impl Fn(ShardId, Ticket) + Send + 'static,
    ) -> io::Result<(Self, Loads)> {
        let (loads, requests) = unbounded();
        Ok((Self::start_with(requests, writer, mode, trigger, synced)?, loads))
    }

    /// For `Loads` that have been given out already.
    pub fn start_with(
        requests: Receiver<LoadRequest>,
        writer: Writer,
        mode: SyncMode,
        trigger: Trigger,
        synced: impl Fn(ShardId, Ticket) + Send + 'static,
    ) -> io::Result<Self> {
        let (stopping, compacting) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let (disk, catalog) = (writer.disk.clone(), writer.catalog.clone());
        let loader = spawn_vital("store-load", move || serve_loads(&*disk, &catalog, &requests))?;

        let (compactions, cuts) = bounded::<Compaction>(1);
        let (disk, catalog, intake) =
            (writer.disk.clone(), writer.catalog.clone(), writer.intake.clone());
        let (cancel, busy) = (stopping.clone(), compacting.clone());
        let compactor = spawn_vital("store-compact", move || {
            while let Ok(compaction) = cuts.recv() {
                let mut pause = COMPACTION_RETRY;
                while let Err(error) = compaction.run(&*disk, &catalog, wall_us() / 1000, &cancel) {
                    if cancel.load(Relaxed) {
                        return;
                    }
                    log::error!("compaction failed, and is tried again in {pause:?}: {error}");
                    // No other can come meanwhile, so this is a pause that a shutdown ends.
                    if cuts.recv_timeout(pause).is_err_and(|error| error.is_disconnected()) {
                        return;
                    }
                    pause = (pause * 2).min(64 * COMPACTION_RETRY);
                }
                busy.store(false, Relaxed);
                intake.nudge();
            }
        })?;

        let intake = writer.intake.clone();
        let commit =
            Commit { writer, mode, trigger, compactions, compacting, synced, sync_at: None };
        let writer = spawn_vital("store-write", move || commit.run())?;
        Ok(Self { intake, writer, helpers: [loader, compactor], stopping })
    }

    /// Syncs what is left. Every `Loads` must have been dropped.
    pub fn stop(self) -> io::Result<()> {
        self.stopping.store(true, Relaxed);
        self.intake.close();
        let result = self.writer.join().unwrap_or(Ok(()));
        self.helpers.into_iter().for_each(|helper| drop(helper.join()));
        result
    }
}

/// Group commit: whatever is submitted during one sync goes into the next.
struct Commit<F> {
    writer: Writer,
    mode: SyncMode,
    trigger: Trigger,
    compactions: Sender<Compaction>,
    compacting: Arc<AtomicBool>,
    synced: F,
    /// When what has been written is synced, even if nobody waits for it.
    sync_at: Option<Instant>,
}

impl<F: Fn(ShardId, Ticket)> Commit<F> {
    fn run(mut self) -> io::Result<()> {
        let intake = self.writer.intake.clone();
        loop {
            let open = match self.step() {
                Ok(wrote) => {
                    if intake.is_stalled() {
                        log::warn!("the store can write again");
                        intake.set_stalled(false);
                    }
                    let until_sync =
                        self.sync_at.map(|at| at.saturating_duration_since(Instant::now()));
                    intake.wait(!wrote, if wrote { Some(GATHER) } else { until_sync })
                }
                Err(error) if self.writer.has_failed() => {
                    log::error!(
                        "a sync failed, so nothing durable is acknowledged until a restart: {error}"
                    );
                    intake.set_stalled(true);
                    return Err(error);
                }
                Err(error) => {
                    if !intake.is_stalled() {
                        log::error!(
                            "the store cannot write, so nothing durable is acknowledged until it can: {error}"
                        );
                        intake.set_stalled(true);
                    }
                    thread::sleep(WRITE_RETRY);
                    !intake.is_closed()
                }
            };
            if !open {
                while self.writer.write()? {}
                self.writer.sync()?;
                self.writer.mark();
                return Ok(());
            }
        }
    }

    fn step(&mut self) -> io::Result<bool> {
        // What was written before a disk filled up is synced all the same.
        let written = self.writer.write();
        if self.writer.has_failed() {
            return written;
        }
        let (patience, must_sync) = match self.mode {
            SyncMode::Always => (LAZY_SYNC, self.writer.is_awaited()),
            SyncMode::Every(interval) => {
                self.give_tickets();
                (interval.0, false)
            }
        };
        if self.writer.has_unsynced() {
            let now = Instant::now();
            if *self.sync_at.get_or_insert(now + patience) <= now || must_sync {
                self.writer.sync()?;
                self.give_tickets();
                self.writer.mark();
            }
        }
        if !self.writer.has_unsynced() {
            self.sync_at = None;
            self.give_tickets();
        }
        let wrote = written?;
        let live_bytes = self.writer.intake.live_bytes();
        if !self.compacting.load(Relaxed)
            && (self.writer.intake.take_compaction()
                || self.trigger.is_due(&self.writer.catalog, live_bytes))
        {
            let compaction = self.writer.cut()?;
            self.trigger.restart(live_bytes);
            self.compacting.store(true, Relaxed);
            let _ = self.compactions.send(compaction);
        }
        Ok(wrote)
    }

    fn give_tickets(&mut self) {
        self.writer
            .take_tickets()
            .into_iter()
            .for_each(|(shard, ticket)| (self.synced)(shard, ticket));
    }
}

fn serve_loads(disk: &dyn Disk, catalog: &Catalog, requests: &Receiver<LoadRequest>) {
    let (mut waiting, mut retry_at, mut failing) = (Vec::new(), Instant::now(), false);
    loop {
        let request = match waiting.is_empty() {
            true => requests.recv().map_err(RecvTimeoutError::from),
            false => requests.recv_deadline(retry_at),
        };
        let mut due = match request {
            Ok(request) => vec![request],
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if retry_at <= Instant::now() {
            due.append(&mut waiting);
            retry_at = Instant::now() + if failing { WRITE_RETRY } else { LOAD_RETRY };
        }
        for request in due {
            let loaded = load(disk, catalog, &request.ids);
            if let Some(error) = loaded.as_ref().err().filter(|_| !failing) {
                log::error!("a backlog cannot be read, and will be tried again: {error}");
            }
            failing = loaded.is_err();
            match loaded {
                Ok(Some(bodies)) => (request.answer)(bodies),
                _ => waiting.push(request),
            }
        }
    }
}
