use super::common::{Broker, assert_says};
use crate::support::tools::Tool;
use crate::support::{Connect, Publish, Signal, wait_for};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[track_caller]
fn await_output(tool: &Tool, text: &str) -> String {
    wait_for(text, || Some(tool.output()).filter(|output| output.contains(text)))
}

#[test]
fn trace_shows_packets_as_they_come_and_payloads_only_if_asked() {
    let broker = Broker::start("");
    let traces = [&["trace", "quiet"][..], &["trace", "open", "--payloads"]]
        .map(|words| Tool::spawn(&mut broker.command(words)));
    for (trace, id) in traces.iter().zip(["quiet", "open"]) {
        await_output(trace, &format!("tracing {id} for 60s"));
        let mut client = broker.connect(&Connect::new(5, id).login("plant", "hunter2"));
        client.publish(Publish::new("boiler", "seventy\u{1b}", 1));
        let output = await_output(trace, "PUBACK");
        assert_says(&output, &["in CONNECT", "out CONNACK", "in PUBLISH", "boiler", "out PUBACK"]);
        assert_eq!(output.contains("seventy"), id == "open");
        assert!(!output.contains("hunter2") && !output.contains('\u{1b}'));
    }
}

#[test]
fn trace_ends_by_itself() {
    let broker = Broker::start("");
    assert_says(&broker.run(&["trace", "pump", "--seconds", "1"]), &["tracing", "has ended\n"]);
}

#[test]
fn events_join_the_snapshot() {
    let broker = Broker::start("");
    let old = broker.client("old");
    let text = Tool::spawn(&mut broker.command(&["events"]));
    let lines = Tool::spawn(&mut broker.command(&["events", "--snapshot", "--json"]));
    await_output(&text, "following");
    await_output(&lines, "synced");
    old.disconnect();
    await_output(&text, "disconnected  old  from 127.0.0.1");
    await_output(&text, "reason normal\n");
    let brief = |line| {
        let event: Value = serde_json::from_str(line).unwrap();
        json!([event["event"], event["clientid"]])
    };
    let output = await_output(&lines, "disconnected");
    let expected =
        json!([["ready", null], ["present", "old"], ["synced", null], ["disconnected", "old"]]);
    assert_eq!(output.lines().map(brief).collect::<Value>(), expected);
}

#[test]
fn stream_that_the_broker_cuts_is_an_error() {
    for signal in [Signal::TERM, Signal::KILL] {
        let broker = Broker::start("");
        let mut command = broker.command(&["events"]);
        let mut events = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(events.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        broker.signal(signal);
        let output = events.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_says(
            &String::from_utf8_lossy(&output.stderr),
            &["stream from", &broker.url, "ended"],
        );
    }
}

#[test]
fn closed_pipe_is_no_error() {
    let broker = Broker::start("");
    for words in [&["status"][..], &["clients"], &["clients", "--json"], &["events"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = broker.command(words);
        let mut process = command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        // A process that another test forks can hold the pipe open for its first line.
        wait_for("it to notice", || {
            broker.client("passer-by");
            process.try_wait().unwrap()
        });
        let output = process.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
