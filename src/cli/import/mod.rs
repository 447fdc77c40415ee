//! `batonmq import`.

mod progress;

use crate::import::mosquitto::{self, MosquittoOptions, MosquittoVersion};
use crate::import::{ImportError, ImportTarget, Mapping, Paths, moquette};
use clap::{Args, Subcommand};
use progress::ProgressMeter;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Translate a mosquitto.conf, and load its mosquitto.db into --data-dir
    Mosquitto {
        #[command(flatten)]
        common: ImportFlags,
        /// The Mosquitto version that the file is for [default: the strictest, where they differ on
        /// access]
        #[arg(long, value_name = "VERSION")]
        mosquitto_version: Option<MosquittoVersion>,
        /// Leave out bridges and retained messages, for a trial that is bridged to the running Mosquitto
        #[arg(long)]
        trial: bool,
    },
    /// Translate a moquette.conf
    Moquette {
        #[command(flatten)]
        common: ImportFlags,
        /// The base folder of relative paths, like moquette.path [default: the folder that holds
        /// config/CONF, or else the working directory]
        #[arg(long, value_name = "DIR")]
        home: Option<PathBuf>,
        /// Import a rule such as `topic a/#` as written, though moquette reads its # as a comment
        #[arg(long)]
        acl_as_written: bool,
    },
}

#[derive(Args)]
pub struct ImportFlags {
    /// The old broker's configuration file
    conf: PathBuf,
    /// The configuration file to write, which must not exist
    #[arg(long, value_name = "FILE", default_value = "batonmq.toml")]
    out: PathBuf,
    /// Look for the files that CONF names under FROM in TO, as for a container's volumes
    #[arg(long, value_name = "FROM=TO")]
    map: Vec<Mapping>,
}

pub fn run(data_dir: &Path, command: Command) -> Result<ExitCode, ImportError> {
    let (Command::Mosquitto { common, .. } | Command::Moquette { common, .. }) = &command;
    let conf = &common.conf;
    let target = ImportTarget::new(&common.out, data_dir)?;
    let paths = |base: PathBuf| Paths { base, mappings: common.map.clone() };
    let meter = ProgressMeter::default();
    let progress = |done, total| meter.show(done, total);
    let plan = match &command {
        &Command::Mosquitto { mosquitto_version: version, trial, .. } => {
            let source =
                MosquittoOptions { conf, paths: &paths(".".into()), version, is_trial: trial };
            mosquitto::plan(&source, &target, &progress)?
        }
        Command::Moquette { home, acl_as_written, .. } => {
            let home = home.clone().or_else(|| default_home(conf)).unwrap_or_else(|| ".".into());
            moquette::plan(conf, &paths(home), *acl_as_written, &target)?
        }
    };
    // A closed pipe, as with `head`, must not stop the import.
    let _ = io::stdout().write_all(plan.report().as_bytes());
    target.write(&plan, &progress)?;
    let summary = plan.summary();
    let out = &target.out;
    let _ = writeln!(io::stdout(), "{summary}Imported. Start with: batonmq --config {out}");
    Ok(ExitCode::SUCCESS)
}

/// moquette's own layout is `HOME/config/moquette.conf`.
fn default_home(conf: &Path) -> Option<PathBuf> {
    let conf = std::path::absolute(conf).ok()?;
    Some(conf.parent().filter(|folder| folder.ends_with("config"))?.parent()?.into())
}
