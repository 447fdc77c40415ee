//! A replica of a stream may differ from the others.

use super::common::*;

#[test]
fn a_new_term_soon_needs_nothing_of_the_entries_before_it() {
    let cluster = Cluster::on_three_servers();
    let mut a = cluster.node("a");
    a.client("device").retain("status", "online");
    let extent = || {
        let is_log = |name: &str| name.starts_with("batonmq_log_");
        let mut streams = cluster.nats.streams(0).into_iter();
        let log = streams.find(|stream| stream["name"].as_str().is_some_and(is_log))?;
        log["state"]["first_seq"].as_u64().zip(log["state"]["last_seq"].as_u64())
    };
    let (_, last) = wait_for("the log's extent", extent);
    a.kill();
    a.start();
    wait_for("old entries to go", || extent().filter(|&(first, _)| first > last));
    a.kill();
    a.start();
    a.await_retained("status", &["online"]);
}
