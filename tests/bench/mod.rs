//! `batonmq bench` against real brokers, and against a relay that makes one misbehave.

mod connections;
mod faults;
mod heavy;
mod loads;
mod refusals;
mod scripts;

use crate::support::Daemon;
use serde_json::Value;
use std::process::Output;

/// A flow that is over quickly. What it sends in that time is checked, however little it is.
const BRIEF: &str = "--warmup 0 --seconds 0.1";

fn url(daemon: &Daemon) -> String {
    format!("mqtt://{}", daemon.address())
}

fn bench(url: &str, arguments: &str) -> Output {
    let mut command = crate::support::batonmq();
    command.args(["bench", "--url", url, "--json"]).args(arguments.split_whitespace());
    command.output().unwrap()
}

#[track_caller]
fn figures(url: &str, arguments: &str) -> Value {
    let output = bench(url, &format!("{arguments} --timeout 60"));
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn number(figures: &Value, name: &str) -> f64 {
    figures[name].as_f64().unwrap_or_else(|| panic!("no {name} in {figures}"))
}

#[track_caller]
fn assert_fails(url: &str, arguments: &str, cause: &str) {
    let output = bench(url, arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments} passed");
    assert!(message.contains(cause), "{arguments}: no {cause:?} in {message}");
}
