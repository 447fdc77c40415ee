//! env_logger, with the write to stderr on a thread of its own: a reactor must not wait for a pipe.

use crate::config::{LogFormat, LogSettings};
use crossbeam_channel::{Receiver, Sender, bounded};
use serde_json::json;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const QUEUED_LINES: usize = 4096;
const LINE_BYTES: usize = 8192;
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub struct Logger {
    lines: Sender<Option<Vec<u8>>>,
    finished: Receiver<()>,
}

struct LineQueue {
    lines: Sender<Option<Vec<u8>>>,
    dropped: Arc<AtomicU64>,
}

pub fn install() -> Logger {
    let (lines, queued) = bounded::<Option<Vec<u8>>>(QUEUED_LINES);
    let (finish, finished) = bounded(1);
    let dropped = Arc::<AtomicU64>::default();
    let queue = LineQueue { lines: lines.clone(), dropped: dropped.clone() };
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("trace"))
        // The HTTP client logs URLs and bodies, with their secrets.
        .filter_module("ureq", log::LevelFilter::Off)
        .filter_module("ureq_proto", log::LevelFilter::Off)
        // Its lines name no client; ours give the address and the cause.
        .filter_module("rustls", log::LevelFilter::Off)
        .format(|out, record| {
            let ts = out.timestamp_millis();
            let level = record.level();
            let message = shortened(record.args().to_string());
            if is_json() {
                let level = level.as_str().to_lowercase();
                writeln!(
                    out,
                    "{}",
                    json!({"ts": ts.to_string(), "level": level, "message": message})
                )
            } else {
                writeln!(out, "[{ts} {level:<5}] {message}")
            }
        })
        .target(env_logger::Target::Pipe(Box::new(queue)))
        .init();
    configure(LogSettings::default());
    // Through a descriptor of its own, so that it holds no lock which a panic message needs.
    let stderr =
        std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned().map(std::fs::File::from);
    thread::spawn(move || {
        let Ok(mut stderr) = stderr else { return };
        while let Ok(Some(line)) = queued.recv() {
            let _ = stderr.write_all(&line);
            if queued.is_empty() && dropped.load(Relaxed) > 0 {
                log::warn!("dropped {} log lines: stderr was too slow", dropped.swap(0, Relaxed));
            }
        }
        let _ = finish.send(());
    });
    Logger { lines, finished }
}

/// Sets the format and the level. RUST_LOG overrides the level.
pub fn configure(settings: LogSettings) {
    IS_JSON.store(settings.format == LogFormat::Json, Relaxed);
    if std::env::var_os("RUST_LOG").is_none() {
        log::set_max_level(settings.level);
    }
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Cuts out the middle of a long line, since the cause is at the end, behind a client's text.
fn shortened(message: String) -> String {
    let Some(tail) = message.len().checked_sub(LINE_BYTES).map(|over| over + LINE_BYTES * 3 / 4)
    else {
        return message;
    };
    let ends = [&message.as_bytes()[..LINE_BYTES / 2], b" [...] ", &message.as_bytes()[tail..]];
    String::from_utf8_lossy(&ends.concat()).into_owned()
}

impl Logger {
    /// Waits, though not for long, until all lines are written.
    pub fn finish(self) {
        if self.lines.send_timeout(None, FINISH_TIMEOUT).is_ok() {
            let _ = self.finished.recv_timeout(FINISH_TIMEOUT);
        }
    }
}

impl Write for LineQueue {
    /// env_logger writes a whole line in one call.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.try_send(Some(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
