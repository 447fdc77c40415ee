//! What a shard records for operators and observers: history, drops, traces and log lines.
//!
//! Nothing here changes a connection or a session.

mod drops;
mod history;
mod log_throttle;
mod observers;
mod trace;

pub use trace::{TapStart, TraceSink, Traced, Traces};

use super::settings::Settings;
use super::shared::SharedState;
use crate::access::ObserverEvent;
use crate::history::{Flapping, FlappingSettings, History};
use crate::model::{Counters, Now, ShardId};
use drops::PendingDrops;
use log_throttle::LogThrottle;
use std::sync::Arc;

pub struct Monitor {
    pub traces: Traces,
    shard: ShardId,
    shared: Arc<SharedState>,
    counters: Arc<Counters>,
    now: Now,
    history: History,
    /// How many denials this turn has had.
    denials: usize,
    flapping: Flapping,
    flapping_settings: FlappingSettings,
    drops: PendingDrops,
    log_throttle: LogThrottle,
    wants_summary: bool,
    /// For the observers, at the end of the turn.
    events: Vec<ObserverEvent>,
    has_observers: bool,
    observes_messages: bool,
}

impl Monitor {
    pub fn new(shard: ShardId, shared: Arc<SharedState>, now: Now) -> Self {
        let mut history = History::default();
        history.set_limits(&shared.settings.history, shared.shards());
        Self {
            traces: Traces::default(),
            shard,
            counters: shared.counters[usize::from(shard)].clone(),
            now,
            history,
            denials: 0,
            flapping: Flapping::default(),
            flapping_settings: shared.settings.flapping,
            drops: PendingDrops::default(),
            log_throttle: LogThrottle::default(),
            wants_summary: false,
            events: Vec::new(),
            has_observers: !shared.hooks.observers.is_empty(),
            observes_messages: shared.hooks.observers.wants_messages(),
            shared,
        }
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        self.denials = 0;
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.history.set_limits(&settings.history, self.shared.shards());
        self.flapping_settings = settings.flapping;
    }

    /// Takes over the history of the shard of an earlier term.
    pub fn inherit(&mut self, earlier: Self, settings: &Settings) {
        if earlier.history.bytes() > 0 {
            self.history = earlier.history;
            self.flapping = earlier.flapping;
        }
        self.configure(settings);
    }
}
