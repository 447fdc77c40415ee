//! The flags of `bench heavy`.

use super::{positive_seconds, rate};
use crate::bench::{FlowBench, HeavyKind, HeavySpec, Shape, TrafficSpec};
use crate::codec::QoS;
use clap::{Args, value_parser};
use std::time::Duration;

const PAYLOAD_BYTES: u32 = 64;
const SCALE_MAX: f64 = 100.0;

#[derive(Args)]
pub struct HeavyFlags {
    /// The kinds of heavy clients, with commas between them: partial, unread, absent, filters, deep,
    /// groups, retained, wills [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = kind)]
    kinds: Vec<HeavyKind>,
    /// The factor for the number of heavy clients. At 1, they ask for 2 to 3 GB of memory
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = scale)]
    scale: f64,
    /// The pair's messages a second
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = rate())]
    rate: u32,
    /// The QoS of the pair's messages
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u8).range(0..=2))]
    qos: u8,
    /// Sleep while there is nothing to do, which adds up to 2 ms to latencies
    #[arg(long)]
    no_spin: bool,
    /// How long to measure
    #[arg(long, default_value = "12", value_parser = positive_seconds)]
    seconds: Duration,
    /// After measuring, let the heavy clients go on until they finish or are stuck for --timeout
    #[arg(long)]
    finish: bool,
}

#[derive(Debug, thiserror::Error)]
enum HeavyFlagError {
    #[error("use {}", HeavyKind::ALL.map(HeavyKind::name).join(", "))]
    Kind,
    #[error("give a number above 0 and up to {SCALE_MAX}, such as 0.5")]
    Scale,
}

impl HeavyFlags {
    pub fn flow(self) -> FlowBench {
        let kinds = if self.kinds.is_empty() { HeavyKind::ALL.into() } else { self.kinds };
        FlowBench {
            messages: TrafficSpec {
                shape: Shape::Pairs(1),
                qos: QoS::from_bits(self.qos).unwrap_or_default(),
                payload_bytes: PAYLOAD_BYTES,
                topics: 1,
                persistent: false,
                subscribe_at: None,
            },
            window: 1,
            rate: Some(self.rate),
            spins: !self.no_spin,
            // The arrival of the heavy clients is part of what is measured.
            warmup: Duration::ZERO,
            length: self.seconds,
            static_filters: None,
            filter_changes_per_s: None,
            takeovers_per_s: None,
            retained_topics: None,
            heavy_clients: Some(HeavySpec { kinds, scale: self.scale, finishes: self.finish }),
        }
    }
}

fn kind(text: &str) -> Result<HeavyKind, HeavyFlagError> {
    HeavyKind::ALL.into_iter().find(|kind| kind.name() == text).ok_or(HeavyFlagError::Kind)
}

fn scale(text: &str) -> Result<f64, HeavyFlagError> {
    let scale = text.parse().ok().filter(|&scale| scale > 0.0 && scale <= SCALE_MAX);
    scale.ok_or(HeavyFlagError::Scale)
}
