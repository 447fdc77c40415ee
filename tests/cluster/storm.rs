//! A short run of the cluster storm that docs/internals/storms.md describes. It needs Python 3.11
//! and nats-server.

use std::process::Command;

/// The exit code, and all that it printed.
fn storm(arguments: &str) -> (Option<i32>, String) {
    // A failed run keeps its logs, and says where. Only a test that fails should leave them.
    let mut folder = tempfile::tempdir().unwrap();
    let output = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster_storm.py"))
        .args(["--broker", env!("CARGO_BIN_EXE_batonmq"), "--seed", "1", "--wave", "12"])
        .args(arguments.split(' '))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("TMPDIR", folder.path())
        .output()
        .expect("python3 is needed");
    folder.disable_cleanup(!output.status.success() && !arguments.contains("--standalone"));
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn promises_hold_while_nodes_and_servers_fail() {
    let kinds = "node-kill,node-pause,node-cut,nats-kill,quorum-kill";
    let (code, said) = storm(&format!("--only {kinds} --faults 5 --long --patience 120"));
    assert_eq!(code, Some(0), "{said}");
    assert!(said.contains(" faults=5 "), "{said}");
}

#[test]
fn brokers_that_are_not_joined_fail_the_storm() {
    let (code, said) = storm("--standalone --only none --faults 1 --patience 5");
    assert_eq!(code, Some(1), "{said}");
    for violation in ["lost_session", "lost_qos1", "lost_qos2", "not_evicted", "wrong_retained"] {
        assert!(said.contains(violation), "no {violation} in {said}");
    }
}
