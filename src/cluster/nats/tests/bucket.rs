use super::{NatsServers, TestRuntime, retry, wait_until};
use crate::cluster::nats::{Bucket, key_of};
use futures_util::future::join_all;

fn changes(rt: &TestRuntime, bucket: &Bucket, after: u64) -> (Vec<String>, u64) {
    let read = rt.retry(async || {
        let mut found = Vec::new();
        let show = |key: &str, entry: crate::cluster::nats::BucketEntry| {
            found.push(format!("{key}={}@{}", entry.value.escape_ascii(), entry.revision));
        };
        let revision = bucket.changes(after, show).await?;
        Ok((found, revision))
    });
    read.unwrap()
}

#[test]
fn a_key_is_the_start_of_sha_256() {
    assert_eq!(key_of("abc"), "ba7816bf8f01cfea414140de5dae2223");
}

#[test]
fn keys_are_swapped_deleted_and_followed() {
    for count in [1, 3] {
        let servers = NatsServers::start(count);
        let rt = TestRuntime::new();
        let nats = rt.connect(vec![servers.url(0)]);
        let bucket = rt.retry(async || nats.bucket("b").await).unwrap();
        let swap = |key, revision, value: &'static str| {
            rt.retry(async || bucket.swap(key, revision, value.into()).await).unwrap()
        };
        let get = |key| {
            let entry = rt.retry(async || bucket.get(key).await).unwrap();
            entry.map(|entry| (entry.revision, entry.value))
        };
        let delete = |revision| rt.retry(async || bucket.delete(revision).await).unwrap();
        assert_eq!(servers.streams(0)[0]["config"]["num_replicas"], count);
        assert_eq!(changes(&rt, &bucket, 0), (vec![], 0));

        assert_eq!((get("a"), swap("a", 1, "no")), (None, None));
        assert_eq!((swap("a", 0, "x"), swap("a", 0, "no")), (Some(1), None));
        assert_eq!((swap("b", 0, ""), swap("b", 1, "no")), (Some(2), None));
        assert_eq!((swap("a", 1, "y"), swap("a", 1, "no")), (Some(3), None));
        assert_eq!((get("a"), get("b")), (Some((3, "y".into())), Some((2, "".into()))));
        assert_eq!(changes(&rt, &bucket, 0), (vec!["b=@2".into(), "a=y@3".into()], 3));
        assert_eq!(changes(&rt, &bucket, 2), (vec!["a=y@3".into()], 3));

        for revision in [0, 1, 1000] {
            delete(revision);
        }
        assert_eq!(get("a"), Some((3, "y".into())));
        delete(3);
        delete(3);
        assert_eq!((get("a"), swap("a", 3, "no")), (None, None));
        assert_eq!(changes(&rt, &bucket, 0), (vec!["b=@2".into()], 3));
        assert_eq!(changes(&rt, &bucket, 2), (vec![], 3));
        assert_eq!(swap("a", 0, "z"), Some(4));
    }
}

#[test]
fn of_concurrent_writers_on_different_servers_one_wins() {
    let servers = NatsServers::start(3);
    let rt = TestRuntime::new();
    let nodes: Vec<_> = (0..6).map(|node| rt.connect(vec![servers.url(node % 3)])).collect();
    let buckets = rt.run(join_all(nodes.iter().map(|nats| retry(async || nats.bucket("b").await))));
    let buckets: Vec<_> = buckets.into_iter().map(Result::unwrap).collect();
    let mut revision = 0;
    for _ in 0..100 {
        let swaps = buckets.iter().enumerate();
        let swaps = swaps.map(|(node, b)| b.swap("k", revision, vec![node as u8].into()));
        let outcomes = rt.run(join_all(swaps));
        let won = |&node: &usize| matches!(outcomes[node], Ok(Some(_)));
        let winners: Vec<_> = (0..nodes.len()).filter(won).map(|node| node as u8).collect();
        assert!(winners.len() <= 1, "{outcomes:?}");
        let entry = rt.retry(async || buckets[0].get("k").await).unwrap();
        // On a slow machine the winner may have given up waiting.
        if outcomes.iter().all(Result::is_ok) {
            assert_eq!(entry.as_ref().unwrap().value, winners);
        }
        revision = entry.map_or(0, |entry| entry.revision);
    }
    assert!(revision > 50);
}

#[test]
fn a_replica_that_crashes_after_races_agrees_with_the_others() {
    let mut servers = NatsServers::start(3);
    let rt = TestRuntime::new();
    let nats = rt.connect(servers.urls());
    let many = rt.retry(async || nats.bucket("many").await).unwrap();
    let one = rt.retry(async || nats.bucket("one").await).unwrap();
    let race = |writers| {
        for bucket in [&many, &one] {
            rt.retry(async || {
                let revision = bucket.get("k").await?.map_or(0, |entry| entry.revision);
                let swaps = join_all((0..writers).map(|_| bucket.swap("k", revision, "v".into())));
                swaps.await.into_iter().collect::<Result<Vec<_>, _>>()
            })
            .unwrap();
        }
    };
    for _ in 0..10 {
        race(3);
    }
    let leaders = ["many", "one"].map(|name| servers.leader_of(&format!("KV_batonmq_{name}")));
    servers.restart((0..3).find(|number| !leaders.contains(number)).unwrap());
    servers.wait_until_ready();
    race(1);
    let ends = |number| {
        let buckets = servers.streams(number).into_iter();
        let ends = buckets.map(|s| (s["name"].to_string(), s["state"]["last_seq"].as_u64()));
        ends.collect::<std::collections::BTreeMap<_, _>>()
    };
    wait_until("the replicas to agree", || ends(0) == ends(1) && ends(1) == ends(2));
}
