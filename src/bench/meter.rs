//! Reads the CPU time and memory of the broker's process from `/proc`.

use super::{BenchError, BenchResult};
use std::fs;
use std::time::Instant;

/// Samples the broker's process. Without a `pid`, a sample has only the time.
pub struct ProcessMeter {
    pid: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct ProcessSample {
    pub at: Instant,
    pub broker: Option<ProcessUsage>,
}

#[derive(Clone, Copy)]
pub struct ProcessUsage {
    pub cpu_s: f64,
    pub resident_bytes: f64,
}

/// Kernel memory of the whole machine, so over loopback both ends of a connection count.
#[derive(Clone, Copy)]
pub struct KernelMemory {
    pub slab_bytes: f64,
    pub tcp_buffer_bytes: f64,
}

impl ProcessMeter {
    pub fn new(pid: Option<u32>) -> BenchResult<Self> {
        let meter = Self { pid };
        meter.read().map(|_| meter)
    }

    pub fn read(&self) -> BenchResult<ProcessSample> {
        let usage = |pid| usage(pid).ok_or(BenchError::UnreadableProcess { pid });
        Ok(ProcessSample { at: Instant::now(), broker: self.pid.map(usage).transpose()? })
    }

    /// Returns the most resident memory that the broker has had since it started.
    pub fn peak_resident_bytes(&self) -> BenchResult<Option<f64>> {
        let peak = |pid| status_bytes(pid, "VmHWM:").ok_or(BenchError::UnreadableProcess { pid });
        self.pid.map(peak).transpose()
    }

    /// Returns the kernel's memory use, or `None` unless the broker is on this machine.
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

impl ProcessSample {
    pub fn seconds_since(self, earlier: Self) -> f64 {
        (self.at - earlier.at).as_secs_f64()
    }

    pub fn usage_since(self, earlier: Self) -> Option<ProcessUsage> {
        let now = self.broker?;
        let then = earlier.broker?;
        Some(ProcessUsage {
            cpu_s: now.cpu_s - then.cpu_s,
            resident_bytes: now.resident_bytes - then.resident_bytes,
        })
    }
}

/// Reads a process's usage. `schedstat` counts nanoseconds, where `stat` counts hundredths of a
/// second. It has a file for each thread, so the time of a thread that has ended is missed.
fn usage(pid: u32) -> Option<ProcessUsage> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let times = threads.filter_map(|thread| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<u64>().ok()
    });
    let cpu_s = times.reduce(|sum, time| sum + time)? as f64 / 1e9;
    Some(ProcessUsage { cpu_s, resident_bytes: status_bytes(pid, "VmRSS:")? })
}

fn status_bytes(pid: u32, label: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(1024.0 * number_after(&status, label)?)
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    text.split_whitespace().skip_while(|&word| word != label).nth(1)?.parse().ok()
}
