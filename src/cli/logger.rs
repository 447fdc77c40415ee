//! env_logger, with the write to stderr on a thread of its own: a reactor must not wait for a pipe.

use crossbeam_channel::{Receiver, Sender, bounded};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const QUEUED_LINES: usize = 4096;
const LINE_BYTES: usize = 8192;
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Logger {
    lines: Sender<Option<Vec<u8>>>,
    finished: Receiver<()>,
}

struct Queue {
    lines: Sender<Option<Vec<u8>>>,
    dropped: Arc<AtomicU64>,
}

pub fn install() -> Logger {
    let ((lines, queued), (finish, finished)) =
        (bounded::<Option<Vec<u8>>>(QUEUED_LINES), bounded(1));
    let dropped = Arc::<AtomicU64>::default();
    let queue = Queue { lines: lines.clone(), dropped: dropped.clone() };
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info"))
        // The HTTP client logs URLs and bodies, with their secrets.
        .filter_module("ureq", log::LevelFilter::Off)
        .filter_module("ureq_proto", log::LevelFilter::Off)
        // Its lines name no client; ours give the address and the cause.
        .filter_module("rustls", log::LevelFilter::Off)
        .format_timestamp_millis()
        .format_target(false)
        .target(env_logger::Target::Pipe(Box::new(queue)))
        .init();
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

impl Logger {
    /// Waits, though not for long, until all lines are written.
    pub fn finish(self) {
        if self.lines.send_timeout(None, FINISH_TIMEOUT).is_ok() {
            let _ = self.finished.recv_timeout(FINISH_TIMEOUT);
        }
    }
}

impl Write for Queue {
    /// env_logger writes a whole line in one call.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let kept = match line.len() {
            ..=LINE_BYTES => line.to_vec(),
            // The cause is at the end, behind a client's text.
            _ => {
                let ends =
                    [&line[..LINE_BYTES / 2], b" [...] ", &line[line.len() - LINE_BYTES / 4..]];
                String::from_utf8_lossy(&ends.concat()).into_owned().into_bytes()
            }
        };
        if self.lines.try_send(Some(kept)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
