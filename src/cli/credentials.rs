//! `batonmq credentials`.

mod fields;
mod print;
#[cfg(test)]
mod tests;

use crate::Config;
use crate::access::credentials::{Credential, file};
use crate::api::edit_results::{self, EditStatus};
use crate::broker::unused_credentials;
use crate::model::wall_us;
use clap::Subcommand;
use fields::Fields;
use serde_json::json;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Add a credential; it asks for a password unless --password or --no-password is given
    Add {
        name: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Change what is given of a credential, and keep the rest
    #[command(visible_alias = "update")]
    Set {
        name: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Remove a credential; clients that are connected with it are disconnected
    Remove { name: String },
    /// List all credentials
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show one credential, with its rules and limits
    Show {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(config: &Config, command: Command) -> Result<ExitCode, String> {
    let data_dir = &config.data_dir;
    if matches!(command, Command::Add { .. } | Command::Set { .. }) {
        let used = unused_credentials::check_settings(config)
            .and_then(|()| unused_credentials::check_running(data_dir));
        used.map_err(|unused| unused.to_string())?;
    }
    match io::stdout().write_all(execute(data_dir, command)?.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Changes the credential `name` in the file. A cluster's node takes it from there to all nodes.
fn update(
    data_dir: &Path,
    name: &str,
    mut change: impl FnMut(&mut Vec<Credential>) -> Result<(), String>,
) -> Result<(), String> {
    let find = |all: &[Credential]| json!(all.iter().find(|credential| credential.name == name));
    let mut changed_at_ms = None;
    file::update::<String>(data_dir, |all| {
        let before = find(all);
        change(all)?;
        changed_at_ms = (find(all) != before).then(|| wall_us() / 1000);
        Ok(())
    })
    .map_err(|error| error.to_string())?;
    let Some(since_ms) = changed_at_ms else { return Ok(()) };
    let fate = edit_results::await_status(data_dir, &edit_results::credential_key(name), since_ms);
    if fate.map_err(|why| format!("credential {name:?}: {why}"))? == EditStatus::Waiting {
        eprintln!(
            "batonmq: no node of a cluster is running on {data_dir:?}. The change reaches the other \
             nodes when this one joins again, unless they change this credential first."
        );
    }
    Ok(())
}

/// Gives what is to be printed.
fn execute(data_dir: &Path, command: Command) -> Result<String, String> {
    let place = |all: &[Credential], name: &str| {
        let place = all.iter().position(|credential| credential.name == name);
        place.ok_or_else(|| format!("{data_dir:?} has no credential named {name:?}"))
    };
    let mut output = String::new();
    // Passwords are asked for ahead of `update`, so that nobody waits for a lock while one is typed.
    match command {
        Command::Add { name, fields } => {
            let password = fields.password(true)?;
            update(data_dir, &name, |all| {
                if place(all, &name).is_ok() {
                    return Err(format!("credential {name:?} exists; `set` changes it"));
                }
                let mut credential = Credential { name: name.clone(), ..Credential::default() };
                fields.apply(&mut credential, password.as_ref())?;
                output = print::one(&credential, fields.json);
                all.push(credential);
                Ok(())
            })?;
        }
        Command::Set { name, fields } => {
            let password = fields.password(false)?;
            update(data_dir, &name, |all| {
                let at = place(all, &name)?;
                fields.apply(&mut all[at], password.as_ref())?;
                output = print::one(&all[at], fields.json);
                Ok(())
            })?;
        }
        Command::Remove { name } => {
            update(data_dir, &name, |all| place(all, &name).map(|at| drop(all.remove(at))))?;
        }
        Command::List { json } => {
            let mut all = file::read(data_dir).map_err(|error| error.to_string())?;
            all.sort_by(|a, b| a.name.cmp(&b.name));
            output = print::many(&all, json);
        }
        Command::Show { name, json } => {
            let all = file::read(data_dir).map_err(|error| error.to_string())?;
            output = print::one(&all[place(&all, &name)?], json);
        }
    }
    Ok(output)
}
