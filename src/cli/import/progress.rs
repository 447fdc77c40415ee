use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

/// Less work than this takes too little time to show progress.
const WORK_BYTES_MIN: u64 = 16 << 20;

/// Shows on stderr how far the old state has been read: on a terminal in one line that is
/// rewritten, and elsewhere in a line for each tenth.
#[derive(Default)]
pub struct ProgressMeter {
    shown: Cell<u64>,
}

impl ProgressMeter {
    pub fn show(&self, done: u64, total: u64) {
        if total < WORK_BYTES_MIN {
            return;
        }
        let percent = done * 100 / total;
        let before = self.shown.replace(percent);
        if percent == before {
            return;
        }
        let is_terminal = io::stderr().is_terminal();
        if is_terminal || percent / 10 != before / 10 {
            let step = if percent <= 50 { "checking" } else { "copying " };
            let end = if is_terminal && !percent.is_multiple_of(50) { '\r' } else { '\n' };
            let _ = write!(io::stderr(), "{step} the old state: {percent:>3}%{end}");
        }
    }
}
