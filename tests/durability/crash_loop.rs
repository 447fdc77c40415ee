//! A few rounds of the loop that docs/internals/storms.md describes. It needs Python 3.11.

use std::process::Command;

#[test]
fn promises_hold_through_kills_under_load() {
    let output = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/crash_loop.py"))
        .args(["--broker", env!("CARGO_BIN_EXE_batonmq"), "--rounds", "8", "--patience", "30"])
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .output()
        .expect("python3 is needed");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
