//! `batonmq bench`.

mod common;
mod flow;

use crate::bench::{COUNT_MAX, Idle, PAYLOAD_BYTES_MIN, Retained, Storm};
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
    load: Load,
    #[command(flatten)]
    common: common::Flags,
}

#[derive(Subcommand)]
enum Load {
    /// Send messages at the top rate, or at a fixed one
    Flow(flow::FlowFlags),
    /// Queue messages for subscribers that are away, then bring them back
    Backlog(flow::BacklogFlags),
    /// Hold many silent clients, send each a message, then hang up all at once
    Idle {
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
        clients: u32,
        /// All subscribe to the same filter
        #[arg(long)]
        one_filter: bool,
        /// How long they are held
        #[arg(long, default_value = "1", value_parser = seconds)]
        seconds: Duration,
    },
    /// Take the same client ids over again and again
    Storm {
        /// Client ids
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
        clients: u32,
        /// Takeovers a second [default: the top rate]
        #[arg(long, value_name = "N", value_parser = rate())]
        rate: Option<u32>,
        #[arg(long, default_value = "3", value_parser = positive_seconds)]
        seconds: Duration,
    },
    /// Fill retained topics, read them with #, and clear them
    Retained {
        #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count())]
        topics: u32,
        #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = payload_bytes())]
        payload: u32,
    },
}

pub fn run(Arguments { load, common }: Arguments) -> Result<ExitCode, String> {
    let run = common.run()?;
    let report = match load {
        Load::Flow(flags) => flags.flow(&common)?.run(&run),
        Load::Backlog(flags) => flags.backlog(&common)?.run(&run),
        Load::Idle { clients, one_filter, seconds } => {
            Idle { clients, one_filter, length: seconds }.run(&run)
        }
        Load::Storm { clients, rate, seconds } => {
            Storm { client_ids: clients, per_s: rate, length: seconds }.run(&run)
        }
        Load::Retained { topics, payload } => Retained { topics, payload_bytes: payload }.run(&run),
    }?;
    let text = if common.json { format!("{}\n", report.json()) } else { report.to_string() };
    let written = io::stdout().write_all(text.as_bytes());
    written.map(|()| ExitCode::SUCCESS).map_err(|error| format!("stdout: {error}"))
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

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds));
    let wrong = || format!("give seconds from 0 to {SECONDS_MAX}, such as 2.5");
    seconds.map(Duration::from_secs_f64).ok_or_else(wrong)
}

fn positive_seconds(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above 0".into())
}
