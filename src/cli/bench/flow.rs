//! The flags of `bench flow` and `bench backlog`.

use super::{BenchCommandError, common, count, payload_bytes, positive_seconds, rate, seconds};
use crate::bench::{BacklogBench, COUNT_MAX, FlowBench, Shape, TrafficSpec};
use crate::codec::QoS;
use clap::{Args, ValueEnum, value_parser};
use std::time::Duration;

#[derive(Args)]
pub struct FlowFlags {
    #[command(flatten)]
    messages: MessageFlags,
    /// Messages a second in all, with latency from the time each was due [default: unlimited]
    #[arg(long, value_name = "N", value_parser = rate(), conflicts_with = "window")]
    rate: Option<u32>,
    /// Sleep between the messages of --rate, which adds up to 2 ms to latencies
    #[arg(long, requires = "rate")]
    no_spin: bool,
    /// How long to measure
    #[arg(long, default_value = "3", value_parser = positive_seconds)]
    seconds: Duration,
    /// How long to send before measuring
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    warmup: Duration,
    /// Give the subscribers persistent sessions
    #[arg(long)]
    persistent: bool,
    /// Wildcard filters that other clients hold
    #[arg(long, value_name = "N", value_parser = count())]
    filters: Option<u32>,
    /// Subscriptions that other clients add or remove each second
    #[arg(long, value_name = "N", value_parser = rate())]
    churn: Option<u32>,
    /// Takeovers each second, among other clients
    #[arg(long, value_name = "N", value_parser = rate())]
    storm: Option<u32>,
    /// Retained topics that another client reads with # repeatedly
    #[arg(long, value_name = "N", value_parser = count())]
    retained: Option<u32>,
}

#[derive(Args)]
pub struct BacklogFlags {
    #[command(flatten)]
    shape: MessageFlags,
    /// How many messages to publish in all
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = rate())]
    messages: u32,
}

#[derive(Args)]
struct MessageFlags {
    /// How publishers and subscribers are arranged
    #[arg(long, value_enum, default_value_t = ShapeName::Pairs)]
    shape: ShapeName,
    /// The number of pairs, of subscribers in a fan-out, or of publishers in a fan-in or to shared groups
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
    clients: u32,
    /// Shared groups, each of which gets every message [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    groups: Option<u32>,
    /// Members of each shared group [default: 10]
    #[arg(long, value_name = "N", value_parser = count())]
    members: Option<u32>,
    /// The QoS of messages and subscriptions [default: 0, and for a backlog 1]
    #[arg(long, value_parser = value_parser!(u8).range(0..=2))]
    qos: Option<u8>,
    /// The size of each payload
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = payload_bytes())]
    payload: u32,
    /// Messages of each publisher that may be in flight
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = count())]
    window: u32,
    /// Distinct topics, drawn at random [default: one for each publisher]
    #[arg(long, value_name = "N", value_parser = count())]
    topics: Option<u32>,
    /// Where the subscribers connect, to measure a bridge [default: --url]
    #[arg(long, value_name = "URL")]
    subscribe_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ShapeName {
    Pairs,
    FanOut,
    FanIn,
    Shared,
}

impl FlowFlags {
    pub fn flow(self, common: &common::BenchFlags) -> Result<FlowBench, BenchCommandError> {
        Ok(FlowBench {
            messages: self.messages.messages(common, QoS::AtMostOnce, self.persistent)?,
            window: self.messages.window,
            rate: self.rate,
            spins: !self.no_spin,
            warmup: self.warmup,
            length: self.seconds,
            static_filters: self.filters,
            filter_changes_per_s: self.churn,
            takeovers_per_s: self.storm,
            retained_topics: self.retained,
            heavy_clients: None,
        })
    }
}

impl BacklogFlags {
    pub fn backlog(self, common: &common::BenchFlags) -> Result<BacklogBench, BenchCommandError> {
        let messages = self.shape.messages(common, QoS::AtLeastOnce, true)?;
        if messages.qos == QoS::AtMostOnce {
            return Err(BenchCommandError::BacklogAtQos0);
        }
        Ok(BacklogBench { messages, count: self.messages, window: self.shape.window })
    }
}

impl MessageFlags {
    fn messages(
        &self,
        common: &common::BenchFlags,
        default_qos: QoS,
        persistent: bool,
    ) -> Result<TrafficSpec, BenchCommandError> {
        Ok(TrafficSpec {
            shape: self.shape()?,
            qos: self.qos.and_then(QoS::from_bits).unwrap_or(default_qos),
            payload_bytes: self.payload,
            topics: self.topics.unwrap_or(1),
            persistent,
            subscribe_at: self.subscribe_url.as_ref().map(|url| common.target(url)).transpose()?,
        })
    }

    fn shape(&self) -> Result<Shape, BenchCommandError> {
        let groups = self.groups.unwrap_or(1);
        let members = self.members.unwrap_or(10);
        let paths = self.clients.saturating_mul(groups).saturating_mul(members);
        match self.shape {
            ShapeName::Shared if paths > COUNT_MAX => Err(BenchCommandError::TooManyMembers),
            ShapeName::Shared => Ok(Shape::Shared { publishers: self.clients, groups, members }),
            _ if self.groups.or(self.members).is_some() => {
                Err(BenchCommandError::GroupsWithoutSharedShape)
            }
            ShapeName::Pairs => Ok(Shape::Pairs(self.clients)),
            ShapeName::FanOut => Ok(Shape::FanOut(self.clients)),
            ShapeName::FanIn => Ok(Shape::FanIn(self.clients)),
        }
    }
}
