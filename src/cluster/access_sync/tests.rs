//! What the tests of whole nodes cannot bring about, against a real server.

#[allow(dead_code, clippy::duplicate_mod, reason = "shared with the test programs")]
#[path = "../../../tests/support/nats.rs"]
mod servers;

use super::replica::Replica;
use crate::cluster::nats::{Bucket, Nats};
use crate::config::ClusterSettings;
use serde_json::{Value, json};
use servers::NatsServers;

/// A bucket whose writer died after the head.
async fn abandoned(head: Value) -> (NatsServers, Bucket) {
    let servers = NatsServers::start(1);
    let settings = ClusterSettings { servers: servers.urls(), ..ClusterSettings::default() };
    let bucket = Nats::connect(&settings, "test").await.unwrap().bucket("access").await.unwrap();
    bucket.swap("head", 0, head.to_string().into()).await.unwrap().unwrap();
    (servers, bucket)
}

#[tokio::test]
async fn the_next_writer_finishes_a_change_that_was_left_half_done() {
    let head = json!({"version": 1, "change": 7, "at": 0, "value": [["a", "1"], ["b", "2"]]});
    let (_servers, bucket) = abandoned(head).await;
    let double =
        |replica: &Replica| (vec![("a".into(), replica.value("a").map(|a| a.repeat(2)))], ());
    Replica::new(bucket.clone()).commit(double).await.unwrap();
    let mut reader = Replica::new(bucket);
    reader.catch_up().await.unwrap();
    assert_eq!(reader.values("").collect::<Vec<_>>(), [("a", "11"), ("b", "2")]);
}

#[tokio::test]
async fn only_old_tombstones_are_swept() {
    let head = json!({"version": 1, "change": 7, "at": 0, "value": [["old", null], ["kept", "1"]]});
    let (_servers, bucket) = abandoned(head).await;
    let mut replica = Replica::new(bucket.clone());
    replica.commit(|_| (vec![("new".into(), None)], ())).await.unwrap();
    replica.sweep().await.unwrap();
    for (key, stays) in [("old", false), ("kept", true), ("new", true)] {
        assert_eq!(bucket.get(key).await.unwrap().is_some(), stays, "{key}");
    }
}

#[tokio::test]
async fn a_newer_format_is_an_error_and_not_an_empty_list() {
    let (_servers, bucket) =
        abandoned(json!({"version": 2, "change": 7, "at": 0, "value": []})).await;
    let result = Replica::new(bucket).catch_up().await;
    assert!(matches!(result, Err(super::SyncError::UnknownFormat { .. })));
}
