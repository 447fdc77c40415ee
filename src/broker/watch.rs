//! The thread that follows what changes without a reload: TLS files, stored credentials, key sets
//! and the wall clock. Connections that these no longer admit are ended.

use super::BrokerState;
use super::review::AccessVersions;
use super::unused_credentials::UnusedMarker;
use crate::Error;
use crate::model::wall_ms;
use crossbeam_channel::{RecvTimeoutError, Sender};
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// Logins expire by the wall clock and timers run on the monotonic one, so they are set again when
/// the two have moved this far apart.
const CLOCK_STEP_MS: u64 = 2000;

/// The thread ends when this is dropped.
pub struct Watcher(Option<(Sender<()>, JoinHandle<()>)>);

struct WatchState {
    broker: Arc<BrokerState>,
    started_at: Instant,
    /// The wall time of `started_at`, by the clock as it was when timers were last set.
    started_at_ms: u64,
    /// What was logged last, so that it is not logged each second.
    last_error: Option<String>,
}

impl Watcher {
    pub fn start(broker: Arc<BrokerState>) -> io::Result<Self> {
        let started_at_ms = wall_ms();
        let mut watch =
            WatchState { broker, started_at: Instant::now(), started_at_ms, last_error: None };
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = thread::Builder::new().name("watch".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                watch.renew_tls();
                // It fails only when the broker is stopping.
                let _ = watch.review_if_changed();
            }
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl WatchState {
    fn renew_tls(&self) {
        let current = self.broker.current.read();
        let listeners = current.listeners.iter().filter_map(|(_, tls)| tls.clone());
        let all: Vec<_> = listeners.chain(current.admin_tls.clone()).collect();
        drop(current);
        for tls in all {
            tls.renew();
        }
    }

    fn review_if_changed(&mut self) -> Result<(), Error> {
        let mut reloadable = self.broker.reloadable.lock();
        let reloadable = reloadable.as_mut().ok_or(Error::Stopped)?;
        UnusedMarker::update(&mut reloadable.unused, &reloadable.config);
        let last_error = self.broker.link_first_credential(reloadable).err().map(|e| e.to_string());
        if let Some(why) = last_error.as_ref().filter(|_| last_error != self.last_error) {
            log::error!("the stored credentials are not in force until a reload succeeds: {why}");
        }
        self.last_error = last_error;

        let uptime_ms = self.started_at.elapsed().as_millis() as u64;
        let started_at_ms = wall_ms().saturating_sub(uptime_ms);
        if started_at_ms.abs_diff(self.started_at_ms) >= CLOCK_STEP_MS {
            self.started_at_ms = started_at_ms;
            reloadable.reviewed = AccessVersions::default();
        }
        if AccessVersions::of(&reloadable.listeners) != reloadable.reviewed
            && let ended @ 1.. = self.broker.review(reloadable)?
        {
            log::info!(
                "credentials, keys or authorities changed; {ended} clients were disconnected"
            );
        }
        Ok(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
