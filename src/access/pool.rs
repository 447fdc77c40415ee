use crossbeam_channel::{Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Password hashing must not take a core from a reactor.
const NICENESS: i32 = 10;

type Job = (Instant, Box<dyn FnOnce() + Send>);

/// The threads that run hooks which may block. They end after the pool is dropped; nobody waits for
/// them, since a hook may never return.
pub struct Pool {
    jobs: Sender<Job>,
    queued: Receiver<Job>,
    queue: usize,
}

impl Pool {
    pub fn start(workers: usize, queue: usize) -> io::Result<Self> {
        // Bounded by `submit`: a bounded channel would take the memory for all its slots at once.
        let (jobs, queued) = crossbeam_channel::unbounded::<Job>();
        for number in 0..workers {
            let queued = queued.clone();
            thread::Builder::new().name(format!("hook-{number}")).spawn(move || {
                // On Linux this holds for the one thread.
                let _ = rustix::process::nice(NICENESS);
                let wanted = queued.into_iter().filter(|(deadline, _)| Instant::now() < *deadline);
                wanted.for_each(|(_, job)| job());
            })?;
        }
        Ok(Self { jobs, queued, queue })
    }

    /// False if the queue is full. A job that has waited for `timeout` is dropped, since whoever
    /// asked has given up by then.
    pub fn submit(&self, timeout: Duration, job: impl FnOnce() + Send + 'static) -> bool {
        self.jobs.len() < self.queue
            && self.jobs.send((Instant::now() + timeout, Box::new(job))).is_ok()
    }
}

/// Nobody is left to take the answers, so hooks are not called for jobs that still wait.
impl Drop for Pool {
    fn drop(&mut self) {
        self.queued.try_iter().for_each(drop);
    }
}
