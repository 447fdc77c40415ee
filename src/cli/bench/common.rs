//! The flags of every load.

use super::{BenchCommandError, positive_seconds};
use crate::bench::{BenchRun, BenchTarget, DialOptions, ProcessMeter};
use crate::codec::Version;
use crate::topic::{TopicError, TopicName};
use crate::transport::ClientTls;
use clap::Args;
use ipnet::IpNet;
use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const PASSWORD_VARIABLE: &str = "BATONMQ_BENCH_PASSWORD";
const PREFIX_BYTES_MAX: usize = 1024;
/// How many addresses are taken from one network of `--source`.
const SOURCES_MAX: usize = 4096;

#[derive(Args)]
#[command(next_help_heading = "Options of every load")]
pub struct BenchFlags {
    /// The broker's URL, with the scheme mqtt, mqtts, ws or wss
    #[arg(long, global = true, default_value = "mqtt://127.0.0.1:1883")]
    url: String,
    /// The MQTT version: 3.1, 3.1.1 or 5 [default: 3.1.1, and for heavy 5]
    #[arg(long, global = true, value_name = "VERSION", value_parser = version)]
    pub mqtt: Option<Version>,
    /// The user name to connect with
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The password. Other users of the machine can see it here, but not in BATONMQ_BENCH_PASSWORD
    #[arg(long, global = true)]
    password: Option<String>,
    /// The CA certificates to trust [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    cafile: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Local addresses or networks to connect from, with commas between them
    #[arg(long, global = true, value_name = "ADDRESSES", value_delimiter = ',', value_parser = network)]
    source: Vec<IpNet>,
    /// The first levels of every topic [default: bench- and a random number]
    #[arg(long, global = true, value_name = "TOPIC", value_parser = prefix)]
    prefix: Option<String>,
    /// The broker's process id, to report its CPU time and memory
    #[arg(long, global = true)]
    pid: Option<u32>,
    /// How long the broker may be silent while a reply or a delivery is outstanding
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = positive_seconds)]
    timeout: Duration,
    /// Leave the retained messages and the sessions at the broker
    #[arg(long, global = true)]
    keep: bool,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

impl BenchFlags {
    pub fn run(&self) -> Result<BenchRun, BenchCommandError> {
        let nonce = fastrand::u32(..);
        Ok(BenchRun {
            target: self.target(&self.url)?,
            meter: ProcessMeter::new(self.pid)?,
            prefix: self.prefix.clone().unwrap_or_else(|| format!("bench-{:06x}", nonce >> 8)),
            nonce,
            timeout: self.timeout,
            keep: self.keep,
            started_at: Instant::now(),
        })
    }

    pub fn target(&self, url: &str) -> Result<BenchTarget, BenchCommandError> {
        let from_variable = || self.user.as_ref().and_then(|_| env::var(PASSWORD_VARIABLE).ok());
        let username = self.user.clone();
        let password = self.password.clone().or_else(from_variable);
        if password.is_some() && username.is_none() {
            return Err(BenchCommandError::PasswordWithoutUser);
        }
        if username.iter().chain(&password).any(|text| text.len() > u16::MAX.into()) {
            return Err(BenchCommandError::LoginTooLong);
        }
        let tls = ClientTls {
            ca: self.cafile.clone(),
            cert: self.cert.clone(),
            key: self.key.clone(),
            ..ClientTls::default()
        };
        let sources = self.source.iter().flat_map(|net| net.hosts().take(SOURCES_MAX)).collect();
        let version = self.mqtt.unwrap_or(Version::V311);
        let options = DialOptions { version, username, password, tls, sources };
        Ok(BenchTarget::new(url, options)?)
    }
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text {
        "3.1" => Ok(Version::V31),
        "3.1.1" => Ok(Version::V311),
        "5" | "5.0" => Ok(Version::V5),
        _ => Err("use 3.1, 3.1.1 or 5"),
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "write it like 127.0.0.2 or 127.0.1.0/28")
}

#[derive(Debug, thiserror::Error)]
enum PrefixError {
    #[error("it {0}")]
    Topic(#[from] TopicError),
    #[error("it has more than {PREFIX_BYTES_MAX} bytes")]
    TooLong,
}

fn prefix(text: &str) -> Result<String, PrefixError> {
    TopicName::new(text.as_bytes())?;
    if text.len() > PREFIX_BYTES_MAX {
        return Err(PrefixError::TooLong);
    }
    Ok(text.into())
}
