use super::common::*;
use batonmq::{Action, Broker, Connection, Interceptor, Message};
use crossbeam_channel::Receiver;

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
