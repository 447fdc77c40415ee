use crate::access::{bans, credentials};
use crate::store::{self, Report};
use crate::{Config, Error};
use clap::Subcommand;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Read all of the log and say what it holds; exits 1 if it is damaged
    Check,
    /// Keep a copy of a damaged log, and replace it with all that can be read
    Repair,
    /// Copy the log, the credentials and the bans, also of a running broker, into a new or empty folder
    Backup {
        #[arg(value_name = "TO")]
        to: PathBuf,
    },
}

pub fn run(config: &Config, command: Command) -> Result<ExitCode, Error> {
    let path = &config.data_dir;
    let failed = |source| Error::Store { path: path.clone(), source };
    Ok(match command {
        Command::Check => conclude(&store::check(path).map_err(failed)?),
        Command::Backup { to } => {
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

fn conclude(report: &Report) -> ExitCode {
    print!("{report}");
    if report.damage.is_empty() {
        println!("no damage");
        return ExitCode::SUCCESS;
    }
    println!("the counts above are what `batonmq store repair` would salvage");
    ExitCode::FAILURE
}
