use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process};

thread_local! {
    static VITAL: Cell<bool> = const { Cell::new(false) };
}

/// Starts a thread that the broker cannot do without. If it panics the process ends, and is not
/// left to accept clients that nobody serves. What was acknowledged is on disk.
pub fn spawn_vital<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let fatal = format!("batonmq: thread {name} panicked, so the process ends\n");
    thread::Builder::new().name(name.into()).spawn(move || {
        VITAL.set(true);
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            abort_soon();
            let _ = io::Write::write_all(&mut io::stderr(), fatal.as_bytes());
            process::abort()
        })
    })
}

/// Ends the process in a second, in case saying why blocks on a stderr that nobody reads.
pub fn abort_soon() {
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(Duration::from_secs(1));
        process::abort()
    });
}

/// Returns whether a panic on this thread now would end the process.
pub fn is_vital() -> bool {
    VITAL.get()
}

/// Runs somebody else's code. `None` if it panics.
#[inline]
pub fn guarded<T>(hook: impl FnOnce() -> T) -> Option<T> {
    let vital = VITAL.replace(false);
    let result = panic::catch_unwind(AssertUnwindSafe(hook)).ok();
    VITAL.set(vital);
    result
}
