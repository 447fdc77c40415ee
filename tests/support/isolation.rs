//! Runs a test in a process of its own.

use std::process::Command;
use std::{env, thread};

const IS_CHILD: &str = "BATONMQ_TEST_CHILD";

/// Runs `test` in a new process that runs no other test. Use it for a test that changes or inspects
/// the logger, signal handlers, limits, threads or descriptors of its process.
#[track_caller]
pub fn run_in_own_process(test: impl FnOnce()) {
    if is_child_process() {
        return test();
    }
    let output = rerun_current_test().output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}:\n{text}", output.status);
}

/// Returns a command that runs only the calling test. In it, [`is_child_process`] is true.
pub fn rerun_current_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    // The test harness names each thread after its test.
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(IS_CHILD, "1");
    command
}

pub fn is_child_process() -> bool {
    env::var_os(IS_CHILD).is_some()
}
