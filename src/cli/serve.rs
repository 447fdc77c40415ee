use crate::access::LinkSettings;
use crate::access::acl::Dialect;
use crate::{Broker, Builder, Config, Error};
use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use std::path::PathBuf;

#[derive(Args)]
pub struct Flags {
    /// Where to listen; repeat for several [default: mqtt://127.0.0.1:1883]
    #[arg(long, value_name = "URL")]
    listen: Vec<String>,
    /// How many shards to run [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Let clients in without credentials, also on listeners that are not on loopback
    #[arg(long)]
    allow_anonymous: bool,
    /// Check user names and passwords against a Mosquitto or moquette password file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Rules for who may publish and read what
    #[arg(long, value_name = "FILE")]
    acl_file: Option<PathBuf>,
    /// Whose meaning the ACL file has [default: mosquitto]
    #[arg(long, value_name = "DIALECT")]
    acl_dialect: Option<Dialect>,
    /// The certificate chain of mqtts and wss listeners, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// This broker's name in the topics of its events [default: batonmq]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// There is no admin port, so the one value is `off`
    #[arg(long, value_name = "off", value_parser = ["off"], hide_possible_values = true)]
    admin: Option<String>,
}

pub fn run(mut config: Config, flags: Flags) -> Result<(), Error> {
    config.allow_anonymous |= flags.allow_anonymous;
    config.node = flags.node.unwrap_or(config.node);
    config.threads = flags.threads.map_or(config.threads, usize::from);
    config.acl.file = flags.acl_file.or(config.acl.file);
    config.acl.dialect = flags.acl_dialect.unwrap_or(config.acl.dialect);
    if let Some(path) = flags.password_file {
        let links = &mut config.auth.links;
        let is_password_file =
            |link: &LinkSettings| matches!(link, LinkSettings::PasswordFile { .. });
        let at = links.iter().position(is_password_file).unwrap_or(links.len());
        links.retain(|link| !is_password_file(link));
        links.insert(at, LinkSettings::PasswordFile { path });
    }
    if flags.tls_cert.is_some() {
        let own = config.listeners.iter_mut().filter_map(|listener| listener.tls.as_mut());
        for tls in own.chain([&mut config.tls]) {
            (tls.cert, tls.key) = (flags.tls_cert.clone(), flags.tls_key.clone());
        }
    }
    // SIGXFSZ would end the process at a file size limit, which is to be met like a full disk.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    let broker =
        flags.listen.into_iter().fold(Broker::builder().config(config), Builder::listen).start()?;
    for url in broker.urls() {
        log::info!("listening on {url}");
    }
    log::info!("ready");
    for signal in &mut signals {
        match signal {
            SIGTERM | SIGINT => break,
            SIGHUP => log::warn!("SIGHUP is ignored: a change of settings needs a restart"),
            _ => {}
        }
    }
    log::info!("shutting down");
    let stats = broker.shutdown()?;
    let drops: Vec<_> = stats
        .drops
        .iter()
        .map(|(reason, n)| format!(", {n} dropped ({})", reason.name()))
        .collect();
    log::info!(
        "stopped: {} messages received, {} sent{}",
        stats.received,
        stats.sent,
        drops.concat()
    );
    Ok(())
}
