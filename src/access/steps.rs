//! Counts the work of a decision, so that tests can bound it without a clock.

#[cfg(test)]
thread_local!(static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Counts one visited node or rule. It does nothing outside of tests.
#[inline(always)]
pub fn count() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

/// Returns the number of steps that `work` takes.
#[cfg(test)]
pub fn taken_by(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}
