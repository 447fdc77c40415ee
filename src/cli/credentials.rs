//! `batonmq credentials`.

mod fields;
mod print;
#[cfg(test)]
mod tests;

use super::passwd::PasswordInputError;
use crate::Config;
use crate::access::credentials::{Credential, CredentialsFileError, RuleError, file};
use crate::access::password::RandomError;
use crate::api::edit_results::{self, EditError, EditStatus};
use crate::atomic_file::UpdateError;
use crate::broker::unused_credentials::{self, CredentialsUnused};
use crate::model::wall_ms;
use clap::Subcommand;
use fields::Fields;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Add a credential; it asks for a password unless --password or --no-password is given
    Add {
        name: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Change the given fields of a credential, and keep the rest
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

#[derive(Debug, thiserror::Error)]
pub enum CredentialsCommandError {
    #[error("credential {0:?} exists; `set` changes it")]
    Exists(String),
    #[error("{data_dir:?} has no credential named {name:?}")]
    NotFound { data_dir: PathBuf, name: String },
    #[error("a credential needs --client-id, --username or both")]
    NoLogin,
    #[error("--limit {0:?}: write KEY=VALUE")]
    LimitSyntax(String),
    #[error("--limit {setting:?}: {source}")]
    Limit { setting: String, source: serde_json::Error },
    #[error("credential {name:?}: {source}")]
    Cluster { name: String, source: EditError },
    #[error(transparent)]
    Unused(#[from] CredentialsUnused),
    #[error(transparent)]
    Password(#[from] PasswordInputError),
    #[error(transparent)]
    Random(#[from] RandomError),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error(transparent)]
    File(#[from] CredentialsFileError),
    #[error(transparent)]
    Stdout(io::Error),
}

pub fn run(config: &Config, command: Command) -> Result<ExitCode, CredentialsCommandError> {
    let data_dir = &config.data_dir;
    if matches!(command, Command::Add { .. } | Command::Set { .. }) {
        unused_credentials::check_settings(config)?;
        unused_credentials::check_running(data_dir)?;
    }
    match io::stdout().write_all(execute(data_dir, command)?.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(CredentialsCommandError::Stdout(error))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Changes the credential `name` in the file. A cluster's node takes it from there to all nodes.
fn update(
    data_dir: &Path,
    name: &str,
    mut change: impl FnMut(&mut Vec<Credential>) -> Result<(), CredentialsCommandError>,
) -> Result<(), CredentialsCommandError> {
    let find = |all: &[Credential]| all.iter().find(|credential| credential.name == name).cloned();
    let mut changed_at_ms = None;
    file::update(data_dir, |all| {
        let before = find(all);
        change(all)?;
        changed_at_ms = (find(all) != before).then(wall_ms);
        Ok(())
    })
    .map_err(|error| match error {
        UpdateError::Rejected(error) => error,
        UpdateError::File(error) => CredentialsCommandError::File(error),
    })?;
    let Some(since_ms) = changed_at_ms else { return Ok(()) };
    let status =
        edit_results::await_status(data_dir, &edit_results::credential_key(name), since_ms);
    if status.map_err(|source| CredentialsCommandError::Cluster { name: name.into(), source })?
        == EditStatus::Waiting
    {
        eprintln!(
            "batonmq: no node of a cluster is running on {data_dir:?}. The change reaches the other \
             nodes when this one joins again, unless they change this credential first."
        );
    }
    Ok(())
}

/// Runs the command, and returns its output.
fn execute(data_dir: &Path, command: Command) -> Result<String, CredentialsCommandError> {
    let position = |all: &[Credential], name: &str| {
        let position = all.iter().position(|credential| credential.name == name);
        position.ok_or_else(|| CredentialsCommandError::NotFound {
            data_dir: data_dir.into(),
            name: name.into(),
        })
    };
    let mut output = String::new();
    // Passwords are asked for ahead of `update`, so that nobody waits for a lock while one is typed.
    match command {
        Command::Add { name, fields } => {
            let password = fields.password(true)?;
            update(data_dir, &name, |all| {
                if position(all, &name).is_ok() {
                    return Err(CredentialsCommandError::Exists(name.clone()));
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
                let at = position(all, &name)?;
                fields.apply(&mut all[at], password.as_ref())?;
                output = print::one(&all[at], fields.json);
                Ok(())
            })?;
        }
        Command::Remove { name } => {
            update(data_dir, &name, |all| {
                all.remove(position(all, &name)?);
                Ok(())
            })?;
        }
        Command::List { json } => {
            let mut all = file::read(data_dir)?;
            all.sort_by(|a, b| a.name.cmp(&b.name));
            output = print::many(&all, json);
        }
        Command::Show { name, json } => {
            let all = file::read(data_dir)?;
            output = print::one(&all[position(&all, &name)?], json);
        }
    }
    Ok(output)
}
