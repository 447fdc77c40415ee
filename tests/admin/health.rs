use super::common::*;
use crate::support::{Embedded, raise_file_limit, run_in_own_process};
use batonmq::{Action, Broker, Connection, Interceptor, Message};
use crossbeam_channel::Receiver;
use std::time::Duration;

/// It breaks its promise not to block, until the channel is closed.
struct Stall(Receiver<()>);

impl Interceptor for Stall {
    fn intercept(&self, _: &Connection, _: &Message) -> Action {
        let _ = self.0.recv();
        Action::Pass
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// Once `start` is closed, it makes each message cost some time, until `end` is closed.
struct Load {
    start: Receiver<()>,
    end: Receiver<()>,
    cost: Duration,
}

impl Interceptor for Load {
    fn intercept(&self, _: &Connection, _: &Message) -> Action {
        let _ = self.start.recv();
        let _ = self.end.recv_timeout(self.cost);
        Action::Pass
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// Has each publisher send one message at once, and expects the check to fail until they are handled.
fn assert_overloads(publishers: usize, subscribers: usize, payload_bytes: usize, cost: Duration) {
    raise_file_limit();
    let (begin, start) = crossbeam_channel::bounded(0);
    let (finish, end) = crossbeam_channel::bounded(0);
    let builder = Broker::builder().interceptor(Load { start, end, cost });
    let embedded =
        Embedded::launch(Embedded::configure(builder, "").admin("127.0.0.1:0").threads(1));
    let api = embedded.api();
    // Should the test fail, these go before the broker, which would wait for its shard.
    let (begin, finish) = (begin, finish);
    let connect = |number: usize| embedded.connect(&Connect::new(5, &number.to_string()));
    let mut clients: Vec<_> = (0..publishers + subscribers).map(connect).collect();
    for client in &mut clients[publishers..] {
        client.subscribe("t", 0);
    }
    for client in &mut clients[..publishers] {
        client.publish(Publish::new("t", vec![0; payload_bytes], 0));
    }
    drop(begin);
    api.await_unhealthy("shard 0 is overloaded");
    drop(finish);
    api.await_healthy();
}

#[test]
fn sockets_that_wait_through_many_short_turns_fail_the_check() {
    run_in_own_process(|| assert_overloads(100, 500, 40_000, Duration::from_millis(100)));
}

#[test]
fn sockets_that_wait_for_a_poll_to_report_them_fail_the_check() {
    run_in_own_process(|| assert_overloads(5000, 0, 0, Duration::from_millis(1)));
}

#[test]
fn a_client_that_is_paused_for_its_rate_does_not_fail_the_check() {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(
        batonmq(),
        "[[listener]]\nurl = 'mqtt://127.0.0.1:0'\nlimits.messages_per_second = 5",
    );
    let mut reader = daemon.client("reader");
    reader.subscribe("t", 0);
    let mut writer = daemon.client("writer");
    for _ in 0..25 {
        writer.publish(Publish::new("t", [0; 1000], 0));
    }
    for _ in 0..25 {
        reader.receive();
        assert_eq!(api.get_public("/healthz").0, 200);
    }
}

fn await_health(api: &Api, status: u16) -> String {
    wait_for("/healthz", || Some(api.get_public("/healthz")).filter(|answer| answer.0 == status)).1
}

#[test]
fn a_stuck_shard_fails_the_check_and_metrics_still_answer() {
    let (release, released) = crossbeam_channel::bounded(0);
    let embedded = embed(Broker::builder().interceptor(Stall(released)));
    let api = embedded.api();
    let broker = &embedded.handle;
    // Should the test fail, this goes before the broker, which would wait for its shard.
    let release = release;
    let mut client = Client::connect(broker.addresses()[0], &Connect::new(5, "c"));
    let shard = api.get("/clients/c")["shard"].take();
    assert_eq!(api.get_public("/healthz"), (200, "ok\n".into()));
    client.publish(Publish::new("t", "", 0));
    assert!(await_health(&api, 503).starts_with(&format!("shard {shard} has been stuck")));
    assert!(api.get_public("/metrics").1.contains("\nbatonmq_healthy 0\n"));
    assert_says(&api.get("/status")["problems"][0], &["stuck"]);
    drop(release);
    await_health(&api, 200);
}

#[test]
fn a_store_that_cannot_write_fails_the_check() {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(after_shell("ulimit -f 64"), "");
    await_health(&api, 200);
    let mut client = daemon.client("c");
    client.publish(Publish::new("t", vec![0; 200_000], 0).retained());
    assert!(await_health(&api, 503).contains("the store cannot write"));
}
