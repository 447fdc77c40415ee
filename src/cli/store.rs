use crate::access::{bans, credentials};
use crate::config::ClusterSettings;
use crate::store::{self, Report};
use crate::{Config, Error};
use clap::Subcommand;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Read all of the log and say what it holds; exits 1 if it is damaged
    Check,
    /// Keep a copy of a damaged log, and replace it with all that can be read
    Repair,
    /// Copy the log, the credentials and the bans of a broker or a cluster, which may be running,
    /// into a new or empty folder
    Backup {
        #[arg(value_name = "TO")]
        to: PathBuf,
        /// Copy the cluster on these NATS servers [default: cluster.servers, if it is set]
        #[arg(long, value_name = "URLS", value_delimiter = ',')]
        cluster: Vec<String>,
    },
}

pub fn run(config: &Config, command: Command) -> Result<ExitCode, Error> {
    let path = &config.data_dir;
    let failed = |source| Error::Store { path: path.clone(), source };
    if let Command::Backup { to, cluster } = &command {
        let mut settings = config.cluster.clone();
        if !cluster.is_empty() {
            settings.servers.clone_from(cluster);
        }
        if settings.is_on() {
            settings.validate().map_err(Error::config)?;
            return back_up_cluster(&settings, to);
        }
    }
    store::refuse_node_folder(path).map_err(failed)?;
    Ok(match command {
        Command::Check => conclude(&store::check(path).map_err(failed)?),
        Command::Backup { to, .. } => {
            let report =
                store::backup(path, &to, &[credentials::file::NAME, bans::NAME]).map_err(failed)?;
            println!("copied to {}", to.display());
            conclude(&report)
        }
        Command::Repair => {
            let (report, kept) = store::repair(path).map_err(failed)?;
            print!("{report}");
            match kept {
                Some(kept) => println!("repaired; the damaged log is kept in {}", kept.display()),
                None => println!("no damage, so nothing was changed"),
            }
            ExitCode::SUCCESS
        }
    })
}

#[cfg(feature = "cluster")]
fn back_up_cluster(settings: &ClusterSettings, to: &Path) -> Result<ExitCode, Error> {
    let (nodes, report) =
        crate::cluster::backup(settings, to).map_err(|error| Error::Cluster(error.to_string()))?;
    println!("copied the cluster's nodes {nodes:?} to {}", to.display());
    Ok(conclude(&report))
}

#[cfg(not(feature = "cluster"))]
fn back_up_cluster(_: &ClusterSettings, _: &Path) -> Result<ExitCode, Error> {
    Err(Error::config(crate::config::ClusterSettingsError::FeatureDisabled))
}

fn conclude(report: &Report) -> ExitCode {
    print!("{report}");
    if report.damage.is_empty() {
        println!("no damage");
        return ExitCode::SUCCESS;
    }
    println!("the counts above are what `batonmq store repair` would salvage");
    ExitCode::FAILURE
}
