//! The store's three threads: one writes and syncs, one compacts, one reads backlogs.

use super::load::Loader;
use super::{Catalog, CommitPacer, Compaction, Damage, Disk, DiskClosed, Phase, SyncMode, Writer};
use crate::model::{Bodies, ShardId, StoredId, SyncPoint, spawn_vital};
use crate::wal::{StoreSpace, WriteQueue};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Records that nobody waits for are written at once after a quiet spell, and else gathered this long.
const GATHER_TIME: Duration = Duration::from_millis(2);
/// They are synced within this time.
const LAZY_SYNC: Duration = Duration::from_millis(200);
const WRITE_RETRY: Duration = Duration::from_millis(100);
const LOAD_RETRY: Duration = Duration::from_millis(5);
const COMPACTION_RETRY: Duration = Duration::from_secs(1);
const COMPACTION_RETRY_MAX: Duration = Duration::from_secs(16);
/// A full store compacts on the chance of finding room after this long, or after
/// `BACKOFF_FACTOR` times what the last compaction took.
const BACKOFF: Duration = Duration::from_secs(3);
const BACKOFF_FACTOR: u32 = 50;
/// Writes wait this long for a compaction, and then what can be refused is refused.
const HOLD_TIMEOUT: Duration = Duration::from_secs(5);
/// The free space is read after a write if this has passed, and else after `IDLE_MEASURE`.
const MEASURE: Duration = Duration::from_millis(100);
const IDLE_MEASURE: Duration = Duration::from_secs(1);

/// While the log is written to, its files are looked for this often.
const VERIFY: Duration = Duration::from_secs(2);

pub struct LoadRequest {
    pub ids: Vec<StoredId>,
    pub answer: Box<dyn FnOnce(Bodies) + Send>,
}

/// It holds at most one request for each queue.
pub type Loads = Sender<LoadRequest>;

/// Has the shards log again all that they hold in memory, and returns once they have submitted it.
/// False if they have stopped.
pub type Relog = Box<dyn Fn(Damage) -> bool + Send>;

pub struct Service {
    write_queue: Arc<WriteQueue>,
    writer: JoinHandle<io::Result<()>>,
    helpers: [JoinHandle<()>; 2],
    stopping: Arc<AtomicBool>,
}

impl Service {
    /// `synced` is called on the writer's thread, and must not block. Without `relog`, no compaction
    /// gets past damage.
    pub fn start(
        requests: Receiver<LoadRequest>,
        writer: Writer,
        mode: SyncMode,
        pacer: Option<CommitPacer>,
        relog: Option<Relog>,
        synced: impl Fn(ShardId, SyncPoint) + Send + 'static,
    ) -> io::Result<Self> {
        let stopping = Arc::<AtomicBool>::default();
        let disk = writer.disk.clone();
        let catalog = writer.catalog.clone();
        let loader = spawn_vital("store-load", move || serve_loads(&*disk, &catalog, &requests))?;

        let (compactions, cuts) = bounded::<Compaction>(1);
        let compactor = Compactor {
            disk: writer.disk.clone(),
            catalog: writer.catalog.clone(),
            write_queue: writer.write_queue.clone(),
            cancel: stopping.clone(),
            relog,
        };
        let compactor =
            spawn_vital("store-compact", move || cuts.iter().for_each(|cut| compactor.run(cut)))?;

        let write_queue = writer.write_queue.clone();
        let commit = CommitLoop {
            writer,
            mode,
            pacer,
            compactions,
            synced,
            sync_at: None,
            measured_at: Instant::now(),
            verified_at: Instant::now(),
            has_unverified: false,
            holding_since: None,
            compacting_since: None,
            backoff_until: Instant::now(),
            retry_after: COMPACTION_RETRY,
            was_full: false,
            was_spent: false,
        };
        let writer = spawn_vital("store-write", move || commit.run())?;
        Ok(Self { write_queue, writer, helpers: [loader, compactor], stopping })
    }

    /// Syncs what is left. Every `Loads` must have been dropped.
    pub fn stop(self) -> io::Result<()> {
        self.stopping.store(true, Relaxed);
        self.write_queue.close();
        let result = self.writer.join().unwrap_or(Ok(()));
        for helper in self.helpers {
            drop(helper.join());
        }
        result
    }
}

/// Group commit: whatever is submitted during one sync goes into the next.
struct CommitLoop<F> {
    writer: Writer,
    mode: SyncMode,
    pacer: Option<CommitPacer>,
    compactions: Sender<Compaction>,
    synced: F,
    /// When what has been written is synced, even if nobody waits for it.
    sync_at: Option<Instant>,
    measured_at: Instant,
    verified_at: Instant,
    /// Something has been written since then.
    has_unverified: bool,
    holding_since: Option<Instant>,
    compacting_since: Option<Instant>,
    /// When a failed compaction is tried again, or a full store may try one.
    backoff_until: Instant,
    retry_after: Duration,
    was_full: bool,
    was_spent: bool,
}

impl<F: Fn(ShardId, SyncPoint)> CommitLoop<F> {
    fn run(mut self) -> io::Result<()> {
        let write_queue = self.writer.write_queue.clone();
        self.writer.measure();
        loop {
            write_queue.health.begin_work();
            let stepped = self.step();
            write_queue.health.end_work();
            let open = match stepped {
                Ok(wrote) => self.wait(wrote),
                Err(error) if DiskClosed::is_cause_of(&error) => {
                    write_queue.set_stalled(true);
                    return Err(error);
                }
                Err(error) if self.writer.has_failed() => {
                    log::error!(
                        "a sync failed, so nothing durable is acknowledged until a restart: {error}"
                    );
                    write_queue.set_stalled(true);
                    return Err(error);
                }
                Err(error) => {
                    if !write_queue.is_stalled() {
                        log::error!(
                            "the store cannot write, so nothing durable is acknowledged until it can: {error}"
                        );
                        write_queue.set_stalled(true);
                    }
                    thread::sleep(WRITE_RETRY);
                    !write_queue.is_closed()
                }
            };
            if !open {
                return self.writer.close();
            }
        }
    }

    /// Returns false once the write queue is closed.
    fn wait(&mut self, wrote: bool) -> bool {
        let now = Instant::now();
        if self.writer.is_holding() {
            if now - *self.holding_since.get_or_insert(now) > HOLD_TIMEOUT {
                self.writer.stop_holding();
            }
            thread::sleep(GATHER_TIME);
            return !self.writer.write_queue.is_closed();
        }
        self.holding_since = None;
        let until_sync = self.sync_at.map_or(IDLE_MEASURE, |at| at.saturating_duration_since(now));
        self.writer
            .write_queue
            .wait(!wrote, if wrote { GATHER_TIME } else { until_sync.min(IDLE_MEASURE) })
    }

    fn step(&mut self) -> io::Result<bool> {
        // What was written before a disk filled up is synced all the same.
        let written = self.writer.write();
        if self.writer.has_failed() {
            return written;
        }
        // Before any sync point, which lets paused clients go on.
        if written.is_ok() && self.writer.write_queue.is_stalled() {
            log::warn!("the store can write again");
            self.writer.write_queue.set_stalled(false);
        }
        let (sync_within, must_sync) = match self.mode {
            SyncMode::Always => (LAZY_SYNC, self.writer.is_awaited()),
            SyncMode::Every(interval) => {
                self.report_sync_points();
                (interval.0, false)
            }
        };
        if self.writer.has_unsynced() {
            let now = Instant::now();
            if *self.sync_at.get_or_insert(now + sync_within) <= now || must_sync {
                self.writer.sync()?;
                // Before the sync points, whose answers would look like load.
                let pause = self.pause_after_sync(now.elapsed());
                self.report_sync_points();
                self.writer.mark();
                thread::sleep(pause);
            }
        }
        if !self.writer.has_unsynced() {
            self.sync_at = None;
            self.report_sync_points();
        }
        if self.measured_at.elapsed() >= MEASURE {
            self.writer.measure();
            self.measured_at = Instant::now();
            self.log_fullness();
        }
        self.has_unverified |= written.as_ref().is_ok_and(|&wrote| wrote);
        if self.has_unverified && self.verified_at.elapsed() >= VERIFY {
            self.writer.verify_files();
            self.has_unverified = false;
            self.verified_at = Instant::now();
        }
        // Also after a failed write, which may have failed for lack of what this frees.
        self.compact_if_due()?;
        written
    }

    fn pause_after_sync(&mut self, sync_time: Duration) -> Duration {
        let Some(pacer) = &mut self.pacer else { return Duration::ZERO };
        let write_queue = &self.writer.write_queue;
        pacer.pause_after(sync_time, write_queue.is_awaited(), write_queue.unwritten_bytes())
    }

    fn compact_if_due(&mut self) -> io::Result<()> {
        let phase = self.writer.usage().compaction;
        if matches!(phase, Phase::Running { .. }) {
            return Ok(());
        }
        let now = Instant::now();
        match self.compacting_since.take() {
            Some(_) if phase == Phase::Failed => {
                self.backoff_until = now + self.retry_after;
                self.retry_after = COMPACTION_RETRY_MAX.min(2 * self.retry_after);
            }
            Some(since) => {
                self.backoff_until = now + BACKOFF.max(BACKOFF_FACTOR * (now - since));
                self.retry_after = COMPACTION_RETRY;
            }
            None => {}
        }
        if self.writer.wants_compaction(now >= self.backoff_until) {
            // Each attempt has a new cut, so that it leaves out what has been freed since the last.
            let _ = self.compactions.send(self.writer.cut()?);
            self.compacting_since = Some(now);
        }
        Ok(())
    }

    fn log_fullness(&mut self) {
        let write_queue = &self.writer.write_queue;
        let is_full = write_queue.is_full();
        let is_spent = write_queue.is_reserve_spent();
        if !std::mem::replace(&mut self.was_spent, is_spent) && is_spent {
            log::error!(
                "the store's room for wills and presence events is used up, so it refuses new sessions and wills"
            );
        }
        if is_full == std::mem::replace(&mut self.was_full, is_full) {
            return;
        }
        let Some(StoreSpace { used_bytes, capacity_bytes, budget_bytes, .. }) = write_queue.room()
        else {
            return;
        };
        let usage = format!(
            "the log takes {used_bytes} bytes, and a disk budget of {budget_bytes} has a capacity \
             of {capacity_bytes}"
        );
        if is_full {
            log::error!(
                "the store is full, and refuses what it would have to keep: {usage}; drain or \
                 delete sessions, free disk space, or raise store.disk_bytes"
            );
        } else {
            log::warn!("the store has room again: {usage}");
        }
    }

    fn report_sync_points(&mut self) {
        for (shard, sync_point) in self.writer.take_sync_points() {
            (self.synced)(shard, sync_point);
        }
    }
}

/// The thread that compacts.
struct Compactor {
    disk: Arc<dyn Disk>,
    catalog: Arc<Catalog>,
    write_queue: Arc<WriteQueue>,
    cancel: Arc<AtomicBool>,
    relog: Option<Relog>,
}

impl Compactor {
    fn run(&self, compaction: Compaction) {
        let known_damage = compaction.known_damage.clone();
        let relog = |damage| self.relog(damage);
        let on_damage = self.relog.is_some().then_some(&relog as &dyn Fn(Damage));
        match compaction.run(&*self.disk, &self.catalog, &self.cancel, on_damage) {
            Ok(()) => {
                for place in known_damage {
                    log::error!(
                        "compaction has left out a damaged part of the log, and queued messages \
                         in it are lost: {place}"
                    );
                    self.write_queue.health.note_damage(place.to_string());
                }
                self.write_queue.health.set_compaction_error(None);
            }
            Err(_) if self.cancel.load(Relaxed) => {}
            Err(error) => {
                log::error!("compaction failed, and will be tried again: {error}");
                self.write_queue.health.set_compaction_error(Some(error.to_string()));
            }
        }
        self.write_queue.wake_writer();
    }

    /// A damaged frame may have opened a session that is still in use. Without that record, each
    /// later compaction would drop the session's messages.
    fn relog(&self, damage: Damage) {
        let places = damage.places.clone();
        if self.relog.as_ref().is_some_and(|relog| relog(damage)) {
            *self.catalog.relogged.lock() = places;
        }
    }
}

fn serve_loads(disk: &dyn Disk, catalog: &Catalog, requests: &Receiver<LoadRequest>) {
    let mut waiting = Vec::new();
    let mut retry_at = Instant::now();
    let mut failing = false;
    let mut loader = Loader::default();
    loop {
        let request = if waiting.is_empty() && !loader.keeps_bodies() {
            requests.recv().map_err(RecvTimeoutError::from)
        } else {
            requests.recv_deadline(retry_at)
        };
        let mut due = match request {
            Ok(request) => vec![request],
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if retry_at <= Instant::now() {
            loader.forget_unused();
            due.append(&mut waiting);
            retry_at = Instant::now() + if failing { WRITE_RETRY } else { LOAD_RETRY };
        }
        for request in due {
            let loaded = loader.load(disk, catalog, &request.ids);
            if let Some(error) = loaded.as_ref().err().filter(|_| !failing) {
                log::error!("a backlog cannot be read, and will be tried again: {error}");
            }
            failing = loaded.is_err();
            let is_cut = |error: &io::Error| {
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
            };
            if loaded.as_ref().is_err_and(is_cut) {
                catalog.set_damaged(true);
            }
            match loaded {
                Ok(Some(bodies)) => (request.answer)(bodies),
                _ => waiting.push(request),
            }
        }
    }
}
