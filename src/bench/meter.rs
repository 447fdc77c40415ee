//! What the broker's process costs, from `/proc`.

use super::Outcome;
use std::fs;
use std::time::Instant;

/// Without a process it measures the clock alone.
pub struct Meter {
    pid: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    pub broker: Option<Usage>,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_s: f64,
    pub resident_bytes: f64,
}

/// The whole machine's, so over loopback both ends of a connection count.
#[derive(Clone, Copy)]
pub struct KernelMemory {
    pub slab_bytes: f64,
    pub tcp_buffer_bytes: f64,
}

impl Meter {
    pub fn new(pid: Option<u32>) -> Outcome<Self> {
        let meter = Self { pid };
        meter.read().map(|_| meter)
    }

    pub fn read(&self) -> Outcome<Reading> {
        let usage = |pid| {
            usage(pid).ok_or_else(|| {
                format!("/proc/{pid} cannot be read; --pid names a running process on this machine")
            })
        };
        Ok(Reading { at: Instant::now(), broker: self.pid.map(usage).transpose()? })
    }

    /// `None` unless the broker is on this machine.
    pub fn kernel_memory(&self) -> Option<KernelMemory> {
        self.pid?;
        let sockets = fs::read_to_string("/proc/net/sockstat").ok()?;
        let tcp = sockets.lines().find(|line| line.starts_with("TCP:"))?;
        Some(KernelMemory {
            slab_bytes: 1024.0 * number_after(&fs::read_to_string("/proc/meminfo").ok()?, "Slab:")?,
            tcp_buffer_bytes: rustix::param::page_size() as f64 * number_after(tcp, "mem")?,
        })
    }
}

impl Reading {
    pub fn seconds_since(self, earlier: Self) -> f64 {
        (self.at - earlier.at).as_secs_f64()
    }

    pub fn usage_since(self, earlier: Self) -> Option<Usage> {
        let (now, then) = (self.broker?, earlier.broker?);
        Some(Usage {
            cpu_s: now.cpu_s - then.cpu_s,
            resident_bytes: now.resident_bytes - then.resident_bytes,
        })
    }
}

/// `schedstat` counts nanoseconds, where `stat` counts hundredths of a second. It has a file for
/// each thread, so the time of a thread that has ended is missed.
fn usage(pid: u32) -> Option<Usage> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let times = threads.filter_map(|thread| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<u64>().ok()
    });
    let cpu_s = times.reduce(|sum, time| sum + time)? as f64 / 1e9;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(Usage { cpu_s, resident_bytes: 1024.0 * number_after(&status, "VmRSS:")? })
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    text.split_whitespace().skip_while(|&word| word != label).nth(1)?.parse().ok()
}
