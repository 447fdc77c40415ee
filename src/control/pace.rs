//! The rates of the last second, which every node has to tell, also one without an admin port.

use crate::model::{Counter, Counters};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct Pace {
    last: Option<(Instant, [u64; 3])>,
    pub rates: Rates,
}

/// For each second.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Rates {
    pub admitted: f32,
    pub received: f32,
    pub sent: f32,
}

impl Pace {
    pub fn sample(&mut self, shards: &[Arc<Counters>]) {
        let sum = |pick: fn(&Counters) -> &Counter| shards.iter().map(|s| pick(s).get()).sum();
        let (now, counts): (_, [u64; 3]) =
            (Instant::now(), [sum(|s| &s.admitted), sum(|s| &s.received), sum(|s| &s.sent)]);
        let (at, before) = *self.last.get_or_insert((now, counts));
        let seconds = (now - at).as_secs_f32();
        if seconds >= 0.9 {
            let [admitted, received, sent] =
                [0, 1, 2].map(|at| counts[at].saturating_sub(before[at]) as f32 / seconds);
            (self.last, self.rates) = (Some((now, counts)), Rates { admitted, received, sent });
        }
    }
}
