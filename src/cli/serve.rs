use crate::{Broker, Builder, Config, Error};
use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

#[derive(Args)]
pub struct Flags {
    /// Where to listen; repeat for several [default: mqtt://127.0.0.1:1883]
    #[arg(long, value_name = "URL")]
    listen: Vec<String>,
    /// How many shards to run [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Let anyone in, also on listeners that are not on loopback
    #[arg(long)]
    allow_anonymous: bool,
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
    // SIGXFSZ would end the process at a file size limit, which is to be met like a full disk.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    let broker =
        flags.listen.into_iter().fold(Broker::builder().config(config), Builder::listen).start()?;
    for address in broker.addresses() {
        log::info!("listening on mqtt://{address}");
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
