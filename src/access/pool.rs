use crossbeam_channel::{Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Password hashing must not take a core from a reactor.
const NICENESS: i32 = 10;

type Job = (Instant, Box<dyn FnOnce() + Send>);

/// The threads that run hooks which may block. They stop after the pool is dropped. They are not
/// joined, since a hook may never return.
pub struct HookPool {
    jobs: Sender<Job>,
    queued: Receiver<Job>,
    queue: usize,
}

impl HookPool {
    pub fn start(workers: usize, queue: usize) -> io::Result<Self> {
        // Bounded by `submit`: a bounded channel would take the memory for all its slots at once.
        let (jobs, queued) = crossbeam_channel::unbounded::<Job>();
        for number in 0..workers {
            let queued = queued.clone();
            thread::Builder::new().name(format!("hook-{number}")).spawn(move || {
                // On Linux this applies only to the calling thread.
                let _ = rustix::process::nice(NICENESS);
                for (deadline, job) in queued {
                    if Instant::now() < deadline {
                        job();
                    }
                }
            })?;
        }
        Ok(Self { jobs, queued, queue })
    }

    /// Queues a job, and returns false if the queue is full. A job that has waited for `timeout` is
    /// dropped, since its caller has given up by then.
    pub fn submit(&self, timeout: Duration, job: impl FnOnce() + Send + 'static) -> bool {
        self.jobs.len() < self.queue
            && self.jobs.send((Instant::now() + timeout, Box::new(job))).is_ok()
    }
}

/// Discards the queued jobs, since nothing is left to receive their results.
impl Drop for HookPool {
    fn drop(&mut self) {
        while self.queued.try_recv().is_ok() {}
    }
}
