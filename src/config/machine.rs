//! The machine's limits, as `/proc` and `/sys` give them. What cannot be read is `None`.
use std::fs;
use std::path::{Path, PathBuf};

pub struct Machine {
    root: PathBuf,
    process: PathBuf,
}

impl Machine {
    /// Returns the machine under `root`, as the process `pid` or else this one sees it.
    pub fn new(root: PathBuf, pid: Option<u32>) -> Self {
        let process = root.join("proc").join(pid.map_or("self".into(), |pid| pid.to_string()));
        Self { root, process }
    }

    /// Returns the default of `limits.memory_bytes`. The other half is for sockets, the page cache and
    /// the allocator.
    pub fn memory_budget_bytes(&self) -> Option<u64> {
        self.memory_bytes()
            .into_iter()
            .chain(self.cgroup_memory_bytes())
            .min()
            .map(|bytes| bytes / 2)
    }

    #[cfg(feature = "cli")]
    pub fn process_folder(&self) -> &Path {
        &self.process
    }

    #[cfg(feature = "cli")]
    pub fn sysctl(&self, name: &str) -> Option<u64> {
        self.sysctl_field(name, 0)
    }

    /// Returns one number of a sysctl that has several.
    #[cfg(feature = "cli")]
    pub fn sysctl_field(&self, name: &str, index: usize) -> Option<u64> {
        let text = read(self.root.join("proc/sys").join(name.replace('.', "/")))?;
        text.split_whitespace().nth(index)?.parse().ok()
    }

    /// Returns the hard limit, since the broker raises its soft limit to that.
    #[cfg(feature = "cli")]
    pub fn open_files(&self) -> Option<u64> {
        field(&read(self.process.join("limits"))?, "Max open files", 1)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        field(&read(self.root.join("proc/meminfo"))?, "MemTotal:", 0)?.checked_mul(1024)
    }

    /// Returns the lowest limit on the process's cgroup and on those above it, in either version.
    pub fn cgroup_memory_bytes(&self) -> Option<u64> {
        /// Version 1 writes "no limit" as a number near 2^63.
        const UNLIMITED: u64 = 1 << 62;
        let limit = |line: &str| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let (mount, file) = match controllers {
                "" => ("sys/fs/cgroup", "memory.max"),
                _ if controllers.split(',').any(|name| name == "memory") => {
                    ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
                }
                _ => return None,
            };
            let own =
                |group| read(self.root.join(mount).join(group).join(file))?.trim().parse().ok();
            Path::new(group.trim_start_matches('/')).ancestors().filter_map(own).min()
        };
        let groups = read(self.process.join("cgroup"))?;
        groups.lines().filter_map(limit).min().filter(|&bytes: &u64| bytes < UNLIMITED)
    }
}

fn read(path: PathBuf) -> Option<String> {
    fs::read_to_string(path).ok()
}

/// Returns a number on the line that starts with `label`.
fn field(text: &str, label: &str, index: usize) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().nth(index)?.parse().ok()
}
