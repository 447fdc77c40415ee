//! Finds the files that another broker's configuration names.

use super::line::ConfLine;
use std::ffi::OsString;
use std::io;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

pub struct Paths {
    /// The base folder of relative paths.
    pub base: PathBuf,
    pub mappings: Vec<Mapping>,
}

/// `FROM=TO`: what the other broker saw at `from`, as in a container, is at `to` here.
#[derive(Clone)]
pub struct Mapping {
    from: PathBuf,
    to: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{path:?}: {source}")]
    NotAbsolute { path: PathBuf, source: io::Error },
    #[error("the path {0:?} is not UTF-8")]
    NotUtf8(OsString),
    #[error("{path}: {source}; if it is elsewhere, use --map")]
    Missing { path: String, source: io::Error },
    #[error("{}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
}

#[derive(Debug, thiserror::Error)]
#[error("write it like /mosquitto/data=./data")]
pub struct ParseMappingError;

impl Paths {
    /// Maps a path and makes it absolute, so that the result does not depend on where batonmq is started.
    pub(super) fn resolve(&self, written: &str) -> Result<String, PathError> {
        let mapped = self.mappings.iter().filter_map(|mapping| {
            let rest = Path::new(written).strip_prefix(&mapping.from).ok()?;
            Some((rest.components().count(), mapping.to.join(rest)))
        });
        absolute(&mapped.min().map_or_else(|| self.base.join(written), |(_, path)| path))
    }

    /// Returns the path that a line names, or refuses the line if nothing is there.
    pub(super) fn of(&self, line: &ConfLine) -> Option<String> {
        let path = line.accept(self.resolve(line.text()?))?;
        let found = Path::new(&path).metadata();
        line.accept(found.map_err(|source| PathError::Missing { path: path.clone(), source }))?;
        Some(path)
    }
}

pub fn absolute(path: &Path) -> Result<String, PathError> {
    let full = path::absolute(path)
        .map_err(|source| PathError::NotAbsolute { path: path.into(), source })?;
    let full: PathBuf = full.components().collect();
    full.into_os_string().into_string().map_err(PathError::NotUtf8)
}

impl FromStr for Mapping {
    type Err = ParseMappingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((from, to)) if !from.is_empty() && !to.is_empty() => {
                Ok(Self { from: from.into(), to: to.into() })
            }
            _ => Err(ParseMappingError),
        }
    }
}
