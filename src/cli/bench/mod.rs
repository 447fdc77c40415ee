//! `batonmq bench`.

mod common;
mod flow;
mod heavy;

use crate::bench::{
    BenchError, COUNT_MAX, IdleBench, PAYLOAD_BYTES_MIN, RetainedBench, StormBench,
};
use crate::codec::Version;
use clap::builder::RangedI64ValueParser;
use clap::{Args, Subcommand, value_parser};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

const PAYLOAD_BYTES_MAX: i64 = 16 << 20;
const SECONDS_MAX: f64 = 1e6;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    load: LoadCommand,
    #[command(flatten)]
    common: common::BenchFlags,
}

#[derive(Subcommand)]
enum LoadCommand {
    /// Send messages as fast as possible, or at a fixed rate
    Flow(flow::FlowFlags),
    /// Queue messages for offline subscribers, then reconnect them
    Backlog(flow::BacklogFlags),
    /// Run heavy clients beside one well-behaved pair, and measure that pair
    Heavy(heavy::HeavyFlags),
    /// Hold many idle clients, send each a message, then close all at once
    Idle {
        /// How many clients to connect
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
        clients: u32,
        /// Subscribe all clients to the same filter
        #[arg(long)]
        one_filter: bool,
        /// How long to hold the connections
        #[arg(long, default_value = "1", value_parser = seconds)]
        seconds: Duration,
    },
    /// Take over the same client ids repeatedly
    Storm {
        /// How many client ids to take over
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
        clients: u32,
        /// Takeovers a second [default: unlimited]
        #[arg(long, value_name = "N", value_parser = rate())]
        rate: Option<u32>,
        /// How long to measure
        #[arg(long, default_value = "3", value_parser = positive_seconds)]
        seconds: Duration,
    },
    /// Fill retained topics, read them with #, and clear them
    Retained {
        /// How many retained topics to fill
        #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count())]
        topics: u32,
        /// The size of each payload
        #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = payload_bytes())]
        payload: u32,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum BenchCommandError {
    #[error("--password needs --user")]
    PasswordWithoutUser,
    #[error("a user name or password has at most 65,535 bytes")]
    LoginTooLong,
    #[error("a broker need not queue QoS 0 for a client that is away; use --qos 1 or 2")]
    BacklogAtQos0,
    #[error("--clients times --groups times --members is above {COUNT_MAX}")]
    TooManyMembers,
    #[error("--groups and --members need --shape shared")]
    GroupsWithoutSharedShape,
    #[error(transparent)]
    Bench(#[from] BenchError),
    #[error("stdout: {0}")]
    Stdout(#[source] io::Error),
}

#[derive(Debug, thiserror::Error)]
enum SecondsError {
    #[error("give seconds from 0 to {SECONDS_MAX}, such as 2.5")]
    Invalid,
    #[error("it must be above 0")]
    Zero,
}

pub fn run(Arguments { load, mut common }: Arguments) -> Result<ExitCode, BenchCommandError> {
    if matches!(load, LoadCommand::Heavy(_)) {
        common.mqtt.get_or_insert(Version::V5);
    }
    let run = common.run()?;
    let report = match load {
        LoadCommand::Flow(flags) => flags.flow(&common)?.run(&run),
        LoadCommand::Backlog(flags) => flags.backlog(&common)?.run(&run),
        LoadCommand::Heavy(flags) => flags.flow().run(&run),
        LoadCommand::Idle { clients, one_filter, seconds } => {
            IdleBench { clients, one_filter, length: seconds }.run(&run)
        }
        LoadCommand::Storm { clients, rate, seconds } => {
            StormBench { client_ids: clients, per_s: rate, length: seconds }.run(&run)
        }
        LoadCommand::Retained { topics, payload } => {
            RetainedBench { topics, payload_bytes: payload }.run(&run)
        }
    }?;
    let text = if common.json { format!("{}\n", report.json()) } else { report.to_string() };
    io::stdout().write_all(text.as_bytes()).map_err(BenchCommandError::Stdout)?;
    Ok(ExitCode::SUCCESS)
}

fn count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(COUNT_MAX))
}

fn rate() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=100_000_000)
}

fn payload_bytes() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(i64::from(PAYLOAD_BYTES_MIN)..=PAYLOAD_BYTES_MAX)
}

fn seconds(text: &str) -> Result<Duration, SecondsError> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(SecondsError::Invalid)
}

fn positive_seconds(text: &str) -> Result<Duration, SecondsError> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or(SecondsError::Zero)
}
