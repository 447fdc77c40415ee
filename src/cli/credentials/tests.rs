use super::*;
use clap::Parser;
use serde_json::{Value, json};

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

fn credentials(data_dir: &Path, line: &str) -> Result<String, String> {
    let line = Line::try_parse_from(["credentials"].into_iter().chain(line.split(' ')));
    execute(data_dir, line.map_err(|error| error.to_string())?.command)
        .map_err(|error| error.to_string())
}

#[test]
fn set_changes_only_what_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let data_dir = folder.path().join("new/data");
    let run = |line| credentials(&data_dir, line).unwrap();
    run("add pump --client-id p1 --username ann --password one --publish up/# --class device");
    run("set pump --subscribe-regex down/.* --limit queue_bytes=1KiB --limit inflight=5");
    run("update pump --no-client-id --limit inflight=none --limit over-rate=disconnect");
    let wanted = json!({
        "name": "pump", "client_id": null, "username": "ann", "has_password": true,
        "class": "device", "limits": { "queue_bytes": 1024, "over_rate": "disconnect" },
        "rules": { "publish": [{ "filter": "up/#" }], "subscribe": [{ "regex": "down/.*" }] },
    });
    assert_eq!(run("show pump --json").parse::<Value>().unwrap(), wanted);
    assert!(file::read(&data_dir).unwrap()[0].password.as_ref().unwrap().check_password(b"one"));
    assert!(run("set pump --unrestricted").contains("unrestricted"));
    run("remove pump");
    assert_eq!(run("list --json"), "[]\n");
}

#[test]
fn no_output_holds_a_password_or_its_hash() {
    let folder = tempfile::tempdir().unwrap();
    let add = "add a --username ann --password hunter2";
    for line in [add, "list", "list --json", "show a", "show a --json"] {
        let output = credentials(folder.path(), line).unwrap();
        assert!(output.contains("ann") && !output.contains("hunter2") && !output.contains('$'));
    }
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let before = credentials(folder.path(), "add a --username ann --no-password").unwrap();
    let cases = [
        ("add a --username bob --no-password", "exists"),
        ("add b --username ann --no-password", "the same client id and user name"),
        ("add b --password x", "needs --client-id"),
        ("set a --no-username", "needs a client id"),
        ("set a --password x --no-password", "cannot be used with"),
        ("set a --publish a/#/b", "wildcard"),
        ("set a --subscribe $share/g/a", "without $share"),
        ("set a --publish-regex (", "unclosed group"),
        ("set a --limit speed=1", "unknown field `speed`"),
        ("set a --limit inflight=0", "nonzero"),
        ("remove b", "no credential named \"b\""),
    ];
    for (line, wanted) in cases {
        let error = credentials(folder.path(), line).unwrap_err();
        assert!(error.contains(wanted), "{line}: {error}");
        assert_eq!(credentials(folder.path(), "show a").unwrap(), before);
    }
}
