//! The flags of every load.

use super::positive_seconds;
use crate::bench::{Access, Meter, Run, Target};
use crate::codec::Version;
use crate::topic::TopicName;
use crate::transport::ClientTls;
use clap::Args;
use ipnet::IpNet;
use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const PASSWORD_VARIABLE: &str = "BATONMQ_BENCH_PASSWORD";
const PREFIX_BYTES_MAX: usize = 1024;
/// From one network.
const SOURCES_MAX: usize = 4096;

#[derive(Args)]
#[command(next_help_heading = "Options of every load")]
pub struct Flags {
    /// The broker: mqtt, mqtts, ws or wss
    #[arg(long, global = true, default_value = "mqtt://127.0.0.1:1883")]
    url: String,
    /// 3.1, 3.1.1 or 5
    #[arg(long, global = true, value_name = "VERSION", default_value = "3.1.1", value_parser = version)]
    mqtt: Version,
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// Other users of the machine can see it; BATONMQ_BENCH_PASSWORD does the same unseen
    #[arg(long, global = true)]
    password: Option<String>,
    /// The authorities to trust [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    cafile: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Local addresses or networks to connect from, with commas between them
    #[arg(long, global = true, value_name = "ADDRESSES", value_delimiter = ',', value_parser = network)]
    source: Vec<IpNet>,
    /// The first levels of every topic [default: bench- and a random number]
    #[arg(long, global = true, value_name = "TOPIC", value_parser = prefix)]
    prefix: Option<String>,
    /// The broker's process, to report its CPU time and memory
    #[arg(long, global = true)]
    pid: Option<u32>,
    /// How long the broker may be silent while it owes something
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = positive_seconds)]
    timeout: Duration,
    /// Leave the retained messages and the sessions at the broker
    #[arg(long, global = true)]
    keep: bool,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

impl Flags {
    pub fn run(&self) -> Result<Run, String> {
        let nonce = fastrand::u32(..);
        Ok(Run {
            target: self.target(&self.url)?,
            meter: Meter::new(self.pid)?,
            prefix: self.prefix.clone().unwrap_or_else(|| format!("bench-{:06x}", nonce >> 8)),
            nonce,
            timeout: self.timeout,
            keep: self.keep,
            began: Instant::now(),
        })
    }

    pub fn target(&self, url: &str) -> Result<Target, String> {
        let from_variable = || self.user.as_ref().and_then(|_| env::var(PASSWORD_VARIABLE).ok());
        let (username, password) =
            (self.user.clone(), self.password.clone().or_else(from_variable));
        if password.is_some() && username.is_none() {
            return Err("--password needs --user".into());
        }
        if username.iter().chain(&password).any(|text| text.len() > u16::MAX.into()) {
            return Err("a user name or password has at most 65,535 bytes".into());
        }
        let (ca, cert, key) = (self.cafile.clone(), self.cert.clone(), self.key.clone());
        let tls = ClientTls { ca, cert, key, ..ClientTls::default() };
        let sources = self.source.iter().flat_map(|net| net.hosts().take(SOURCES_MAX)).collect();
        Target::new(url, Access { version: self.mqtt, username, password, tls, sources })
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

fn prefix(text: &str) -> Result<String, String> {
    TopicName::new(text.as_bytes()).map_err(|error| format!("it {error}"))?;
    if text.len() > PREFIX_BYTES_MAX {
        return Err(format!("it has more than {PREFIX_BYTES_MAX} bytes"));
    }
    Ok(text.into())
}
