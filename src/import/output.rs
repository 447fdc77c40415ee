//! Writes a plan: all of it or nothing, and over nothing.

use super::Plan;
use super::mosquitto::Progress;
use super::paths::absolute;
use crate::Config;
use crate::access::acl::Acl;
use crate::access::credentials::{self, Credentials};
use crate::atomic_file::{self, NewOwner};
use crate::connector::bridge::Bridges;
use crate::store::{Disk, Folder, Seed};
use crate::transport::ServerTls;
use std::convert::Infallible;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// Where an import goes. Both paths are absolute.
pub struct Target {
    pub out: String,
    pub data_dir: String,
}

/// What has been made so far. It is removed again, last first, unless the import is completed.
#[derive(Default)]
struct Made(Vec<PathBuf>);

impl Target {
    /// Fails at once if either is taken.
    pub fn new(out: &Path, data_dir: &Path) -> Result<Self, String> {
        let target = Self { out: absolute(out)?, data_dir: absolute(data_dir)? };
        if out.symlink_metadata().is_ok() {
            return Err(format!("{} is there already; choose another --out", target.out));
        }
        target.check_folder()?;
        Ok(target)
    }

    /// The path of a further file that the configuration needs.
    pub(super) fn beside(&self, extension: &str) -> String {
        format!("{}.{extension}", self.out.strip_suffix(".toml").unwrap_or(&self.out))
    }

    /// The configuration comes last, so where it is, all else is too.
    pub fn write(&self, plan: &Plan, progress: Progress) -> Result<(), String> {
        plan.check()?;
        let text = plan.text();
        let unusable =
            |error| format!("nothing was imported, since batonmq would not start: {error}");
        let config = Config::from_toml(&text).map_err(|error| unusable(error.to_string()))?;

        let data_dir = Path::new(&self.data_dir);
        let in_folder = |error: &dyn std::fmt::Display| format!("{}: {error}", self.data_dir);
        let mut made =
            Made(data_dir.ancestors().take_while(|f| !f.exists()).map(Into::into).collect());
        made.0.reverse();
        let folder = Folder::create(data_dir).map_err(|error| in_folder(&error))?;
        // Again, now that it is locked.
        self.check_folder()?;
        let mut seed = Seed::new(&folder as &dyn Disk);
        if let Some(state) = &plan.state {
            state.write(&mut seed, progress)?;
        }
        for (path, bytes) in &plan.files {
            made.create(path, bytes)?;
        }
        if !plan.credentials.is_empty() {
            made.0.push(data_dir.join(credentials::file::NAME));
            credentials::file::update::<Infallible>(data_dir, |all| {
                all.clone_from(&plan.credentials);
                Ok(())
            })
            .map_err(|error| error.to_string())?;
        }
        load_files(&config).map_err(|error| unusable(error.to_string()))?;
        if plan.state.is_some() {
            made.0.push(data_dir.join(Seed::name()));
            seed.finish().map_err(|error| in_folder(&error))?;
        }
        made.create(&self.out, text.as_bytes())?;
        made.0.clear();
        Ok(())
    }

    fn check_folder(&self) -> Result<(), String> {
        let failed = |error| format!("{}: {error}", self.data_dir);
        let entries = match fs::read_dir(&self.data_dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => other.map_err(failed)?,
        };
        for entry in entries {
            let name = entry.map_err(failed)?.file_name();
            if name != "lost+found" && !name.to_str().is_some_and(Seed::is_leftover) {
                return Err(format!(
                    "{} holds {name:?}; choose a --data-dir that is new or empty",
                    self.data_dir
                ));
            }
        }
        Ok(())
    }
}

/// Reads every file that a start would.
fn load_files(config: &Config) -> Result<(), Box<dyn std::error::Error>> {
    let listeners = || config.listeners.iter();
    for auth in listeners().filter_map(|listener| listener.auth.as_ref()).chain([&config.auth]) {
        let stored = auth.lists_credentials().then(|| Credentials::open(&config.data_dir));
        auth.build(stored.transpose()?.as_ref())?;
    }
    for acl in listeners().filter_map(|listener| listener.acl.as_ref()).chain([&config.acl]) {
        acl.file.iter().try_for_each(|file| Acl::load(file, acl.dialect).map(drop))?;
    }
    for tls in listeners().filter_map(|listener| listener.tls.as_ref()) {
        ServerTls::load(tls)?;
    }
    Ok(Bridges::check(&config.bridges)?)
}

impl Made {
    /// For its owner alone, since it may hold a bridge's password or hashes.
    fn create(&mut self, path: &str, bytes: &[u8]) -> Result<(), String> {
        atomic_file::create_new(Path::new(path), NewOwner::Caller, bytes)
            .map_err(|error| format!("nothing was imported: cannot create {path}: {error}"))?;
        self.0.push(path.into());
        Ok(())
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        }
    }
}
