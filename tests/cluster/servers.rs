//! What a node asks of its NATS servers, and what it says when they fall short.

use super::common::*;
use crate::support::nats::{NatsServers, SYNC_ALWAYS};
use crate::support::{Relay, batonmq};
use serde_json::json;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

const UNKNOWN: &str = "cannot tell whether the NATS servers sync";

/// Returns the address of a proxy through which a server claims to have this version.
fn with_version(server: SocketAddr, version: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let mut upstream = TcpStream::connect(server)?;
        let mut answers = BufReader::new(upstream.try_clone()?);
        let mut requests = client.try_clone()?;
        thread::spawn(move || {
            let _ = io::copy(&mut requests, &mut upstream);
            upstream.shutdown(Shutdown::Both)
        });
        let mut line = Vec::new();
        while answers.read_until(b'\n', &mut line)? > 0 {
            if let Some(info) = line.strip_prefix(b"INFO ") {
                let mut info: serde_json::Value = serde_json::from_slice(info)?;
                info["version"] = version.into();
                line = format!("INFO {info}\r\n").into();
            }
            client.write_all(&line)?;
            line.clear();
        }
        Ok(())
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(client));
        }
    });
    address
}

fn monitored(urls: &[String]) -> String {
    format!("cluster.monitor_urls = {urls:?}\n")
}

fn warnings(node: &Node) -> String {
    node.api().get("/status")["cluster"]["warnings"].to_string()
}

#[track_caller]
fn assert_refuses(mut node: Node, words: &str) {
    let log = node.refusal_to_start();
    assert!(log.lines().last().unwrap().contains(words), "{log}");
}

#[test]
fn a_server_that_is_too_old_to_sync_is_refused() {
    let node_on = |cluster: &Cluster, version| {
        cluster
            .prepare("a")
            .on(&format!("nats://{}", with_version(cluster.nats.address(0), version)))
    };
    let lone = Cluster::on_one_server();
    assert_refuses(node_on(&lone, "2.9.25"), "has version 2.9.25");
    node_on(&lone, "2.10.0").started().assert_serves();

    let three = Cluster::on_three_servers();
    assert_refuses(node_on(&three, "2.10.22"), "upgrade it to 2.10.23 or later");
    node_on(&three, "2.10.23").started().assert_serves();
}

#[test]
fn an_old_server_that_is_met_on_a_reconnect_is_not_used() {
    let cluster = Cluster::on_one_server();
    let server = cluster.nats.address(0);
    let link = Relay::to(server);
    let node = cluster.prepare("a").on(&format!("nats://{}", link.address)).started();
    link.cut();
    link.restore(with_version(server, "2.9.10"));
    node.await_log("has version 2.9.10");
    node.api().await_unhealthy("has version 2.9.10");
    node.api().await_unhealthy("no quorum");

    // The connection stays open, so it is the node that leaves it.
    link.restore(server);
    node.api().await_healthy();
    connect_with_retry(node.address(), &persistent("device"));
}

#[test]
fn a_server_that_is_known_not_to_sync_is_refused_whatever_the_operator_says() {
    let mut cluster = Cluster::on_three_servers();
    cluster.config = monitored(&cluster.nats.monitor_urls());
    let running = cluster.node("a");
    assert_eq!(warnings(&running), "[]");
    assert!(!running.log().contains(UNKNOWN));

    cluster.nats.reconfigure(2, SYNC_ALWAYS, "");
    running.api().await_unhealthy("\"n2\" does not sync");
    for statement in ["", "cluster.assume_sync = true"] {
        assert_refuses(cluster.prepare("b").with(statement), "set `sync_interval: always`");
    }
}

#[test]
fn a_node_that_cannot_find_out_whether_its_servers_sync_says_so() {
    let cluster = Cluster::on_three_servers();
    let urls = cluster.nats.monitor_urls();
    let other = NatsServers::start(1);
    let wrong_page = format!("{}/nothing", urls[0]);
    for (config, reason) in [
        (String::new(), "cluster.assume_sync"),
        (monitored(&[urls[0].clone(), urls[1].clone(), urls[1].clone()]), "2 of JetStream's 3"),
        (monitored(&other.monitor_urls()), "lacks the server"),
        (monitored(&[wrong_page]), "cannot be read"),
    ] {
        let mut node = cluster.prepare("a").with(&config).started();
        let status =
            batonmq().arg("status").arg("--data-dir").arg(node.data_dir()).output().unwrap();
        for said in [node.log(), warnings(&node), String::from_utf8(status.stdout).unwrap()] {
            assert!(said.contains(UNKNOWN) && said.contains(reason), "{said}");
        }
        node.api().await_healthy();
        node.stop();
    }
    let assured = cluster.prepare("a").with("cluster.assume_sync = true").started();
    assert_eq!(assured.api().get("/status")["cluster"]["warnings"], json!([]));
}

fn with_account_limits(limits: &str) -> Cluster {
    let accounts = format!(
        "accounts {{ mqtt {{ jetstream {{ {limits} }}, users: [{{ user: u, password: p }}] }} }}\n\
         no_auth_user: u"
    );
    Cluster { nats: NatsServers::with_config(1, &accounts), config: String::new() }
}

#[test]
fn an_account_limit_that_stops_the_start_is_named() {
    for (limits, name) in [
        ("max_streams: 1", "limit max_streams"),
        ("max_bytes_required: true", "limit max_bytes_required"),
    ] {
        assert_refuses(with_account_limits(limits).prepare("a"), name);
    }
}

#[test]
fn an_account_that_runs_out_of_storage_is_named() {
    let cluster = with_account_limits("max_file: 100KB");
    let node = cluster.node("a");
    let mut device = node.client("device");
    let large = Publish { id: 1, ..Publish::new("t", incompressible(200_000), 1).retained() };
    device.stream.write_all(&large.encode(5)).unwrap();
    node.api().await_unhealthy("limit max_file");
    node.await_log("limit max_file");
}

#[test]
fn an_idle_node_is_unhealthy_while_jetstream_has_no_quorum() {
    let mut cluster = Cluster::on_three_servers();
    let node = cluster.node("a");
    let streams = cluster.nats.streams(0);
    let mut names = streams.iter().filter_map(|stream| stream["name"].as_str());
    // A leader that is left alone goes on answering for a while.
    let leader = cluster.nats.leader_of(names.find(|name| name.contains("_log_")).unwrap());
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    node.api().await_healthy();
    for number in followers {
        cluster.nats.kill(number);
    }
    node.api().await_unhealthy("JetStream has no quorum");

    cluster.nats.restart(followers[0]);
    node.api().await_healthy();
    connect_with_retry(node.address(), &persistent("device"));
}
