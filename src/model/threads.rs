use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};
use std::{io, process};

/// Starts a thread that the broker cannot do without. If it panics the process ends, and is not
/// left to accept clients that nobody serves. What was acknowledged is on disk.
pub fn spawn_vital<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let fatal = format!("batonmq: thread {name} panicked, so the process ends\n");
    thread::Builder::new().name(name.into()).spawn(move || {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            let _ = io::Write::write_all(&mut io::stderr(), fatal.as_bytes());
            process::abort()
        })
    })
}
