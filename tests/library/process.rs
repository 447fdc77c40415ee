//! What a broker does to its process. Each test runs again in a process of its own to look.

use super::common::*;
use crate::support::endpoint::Endpoint;
use crate::support::{Publish, run_in_own_process, wait_for};
use batonmq::{Action, Broker, Config, QoS};
use std::fs;
use tempfile::TempDir;

fn run_a_broker_with_every_kind_of_thread() {
    let folder = TempDir::new().unwrap();
    let webhook = Endpoint::start();
    let config = Config::from_toml(&webhook.config("timeout = '10ms'")).unwrap();
    let builder = Broker::builder().config(config).listen("mqtt://127.0.0.1:0").threads(2);
    let builder = builder.interceptor(interceptor(true, |_, _| Action::Pass));
    let broker = builder.observer(recorder().0).data_dir(folder.path()).start().unwrap();
    client(&broker, "a").publish(Publish::new("t", "", 1).retained());
    broker.publish(&message("t", "", QoS::AtLeastOnce)).unwrap();
}

#[test]
fn a_broker_installs_no_logger_and_no_signal_handler() {
    let handled = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        status.lines().find(|line| line.starts_with("SigCgt")).unwrap().to_owned()
    };
    run_in_own_process(|| {
        let before = handled();
        run_a_broker_with_every_kind_of_thread();
        assert_eq!(handled(), before);
        env_logger::Builder::new().try_init().unwrap();
    });
}

#[test]
fn a_broker_that_is_dropped_or_fails_to_start_leaves_no_thread_or_descriptor() {
    let counts =
        || ["/proc/self/task", "/proc/self/fd"].map(|at| fs::read_dir(at).unwrap().count());
    run_in_own_process(|| {
        let before = counts();
        run_a_broker_with_every_kind_of_thread();
        let hooks = "[[webhook]]\nurl = 'http://127.0.0.1:1'\n[[webhook]]\nurl = 'nonsense'";
        builder(hooks).observer(recorder().0).start().unwrap_err();
        wait_for("threads and descriptors to go", || (counts() == before).then_some(()));
    });
}

#[test]
fn the_port_is_free_once_shutdown_returns() {
    run_in_own_process(|| {
        let first = builder("").start().unwrap();
        client(&first, "a").disconnect();
        first.shutdown().unwrap();
        builder("").listen(&first.urls()[0]).start().unwrap();
    });
}

#[test]
fn the_log_names_a_failing_webhook_without_its_secrets() {
    run_in_own_process(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let target = env_logger::Target::Pipe(Box::new(log.reopen().unwrap()));
        env_logger::Builder::new()
            .filter_module("batonmq", log::LevelFilter::Trace)
            .target(target)
            .init();
        let endpoint = Endpoint::start();
        let url = format!("http://me:hush@{}/hush?token=hush", endpoint.address);
        let config = format!("[[webhook]]\nurl = '{url}'\nheaders = {{ x-key = 'hush' }}");
        let broker = builder(&config).start().unwrap();
        client(&broker, "a").disconnect();
        endpoint.next().answer(500);
        drop(endpoint.next());
        let origin = format!("http://{} ", endpoint.address);
        endpoint.take_until(|event| event["event"] == "disconnected");
        drop(broker);
        let text = fs::read_to_string(log.path()).unwrap();
        assert!(text.contains(&origin) && !text.contains("hush"), "{text}");
    });
}
