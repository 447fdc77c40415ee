//! `batonmq doctor`: whether this machine's limits allow a number of connections. It only reads.

mod checks;

mod print;

use crate::Config;
use crate::config::Machine;
use checks::{CheckResult, Workload};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many clients are to be connected at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=900_000_000))]
    connections: u32,
    /// They use TLS [default: if a configured listener does]
    #[arg(long)]
    tls: bool,
    /// Check the file limit and the cgroup of this running broker [default: of this command]
    #[arg(long)]
    pid: Option<u32>,
    /// Read proc and sys under this folder, such as a copy from another machine
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum DoctorError {
    #[error("{}: {source}; check --pid and --root", path.display())]
    NoProcess { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Stdout(io::Error),
}

pub fn run(config: &Config, arguments: Arguments) -> Result<ExitCode, DoctorError> {
    let Arguments { connections, tls, pid, root, json } = arguments;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workload = Workload {
        connections: connections.into(),
        is_tls: tls || config.listeners.iter().any(|listener| listener.url.is_tls),
        shards: if config.threads == 0 { cores } else { config.threads } as u64,
        connections_max: config.limits.connections as u64,
    };
    let machine = Machine::new(root, pid);
    let path = machine.process_folder().to_owned();
    std::fs::metadata(&path).map_err(|source| DoctorError::NoProcess { path, source })?;
    let checks = checks::run(&machine, &workload);
    let is_enough = checks.iter().all(|check| check.verdict() != CheckResult::Short);
    let report = if json {
        print::json(&workload, &checks, is_enough)
    } else {
        print::text(&workload, &checks)
    };
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(DoctorError::Stdout(error)),
        _ => Ok(if is_enough { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}
