//! Finds the files that another broker's configuration names.

use super::line::Line;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

pub struct Paths {
    /// What relative paths count from.
    pub base: PathBuf,
    pub mappings: Vec<Mapping>,
}

/// `FROM=TO`: what the other broker saw at `from`, as in a container, is at `to` here.
#[derive(Clone)]
pub struct Mapping {
    from: PathBuf,
    to: PathBuf,
}

impl Paths {
    /// Absolute, so that the result does not depend on where batonmq is started.
    pub(super) fn resolve(&self, written: &str) -> Result<String, String> {
        let mapped = self.mappings.iter().filter_map(|mapping| {
            let rest = Path::new(written).strip_prefix(&mapping.from).ok()?;
            Some((rest.components().count(), mapping.to.join(rest)))
        });
        absolute(&mapped.min().map_or_else(|| self.base.join(written), |(_, path)| path))
    }

    /// The file or folder that a line names, which has to be there.
    pub(super) fn of(&self, line: &Line) -> Option<String> {
        let path = line.accept(self.resolve(line.text()?))?;
        let found = Path::new(&path).metadata();
        line.accept(
            found.map_err(|error| format!("{path}: {error}; if it is elsewhere, use --map")),
        )?;
        Some(path)
    }
}

pub fn absolute(path: &Path) -> Result<String, String> {
    let full = path::absolute(path).map_err(|error| format!("{path:?}: {error}"))?;
    let full: PathBuf = full.components().collect();
    full.into_os_string().into_string().map_err(|path| format!("the path {path:?} is not UTF-8"))
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((from, to)) if !from.is_empty() && !to.is_empty() => {
                Ok(Self { from: from.into(), to: to.into() })
            }
            _ => Err("write it like /mosquitto/data=./data"),
        }
    }
}
