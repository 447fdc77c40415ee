//! Against a real server, whose messages are small.

#[allow(dead_code, clippy::duplicate_mod, reason = "shared with the test programs")]
#[path = "../../../tests/support/nats.rs"]
mod servers;

use super::*;
use crate::config::ClusterSettings;
use servers::NatsServers;
use tokio::sync::mpsc;

type Answer = Result<Vec<u8>, &'static str>;

/// The node `far` hands each request to the test, with the way back.
async fn start() -> (NatsServers, Nats, mpsc::UnboundedReceiver<(Vec<u8>, mpsc::Sender<Answer>)>) {
    let servers = NatsServers::with_config(1, "max_payload: 8192");
    let settings = ClusterSettings { servers: servers.urls(), ..ClusterSettings::default() };
    let nats = Nats::connect(&settings, "test").await.unwrap();
    let (sender, requests) = mpsc::unbounded_channel();
    let start = move |request| {
        let (answer, answers) = mpsc::channel(4);
        sender.send((request, answer)).unwrap();
        answers
    };
    serve(nats.clone(), "far", start).await.unwrap();
    (servers, nats, requests)
}

#[tokio::test]
async fn requests_and_answers_of_any_size_arrive_whole_and_in_order() {
    let (_servers, nats, mut requests) = start().await;
    tokio::spawn(async move {
        while let Some((request, answer)) = requests.recv().await {
            for bytes in [request.clone(), Vec::new(), request] {
                answer.send(Ok(bytes)).await.unwrap();
            }
        }
    });
    let room = room(&nats);
    let mut random = fastrand::Rng::with_seed(1);
    for size in [1, room - 4, room - 1, room, room + 1, 3 * room, 200_000] {
        let request: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
        let mut call = Call::open(&nats, "far", &request).await.unwrap();
        for expected in [Some(&request[..]), Some(&[]), Some(&request), None] {
            assert_eq!(call.next().await.unwrap().as_deref(), expected, "{size}");
        }
    }
}

#[tokio::test]
async fn a_stream_outlasts_a_silence_and_stops_when_its_caller_leaves() {
    let (_servers, nats, mut requests) = start().await;
    // It returns with the first pull, which comes back empty.
    let mut call = Call::open(&nats, "far", b"follow").await.unwrap();
    let (_, answer) = requests.recv().await.unwrap();
    answer.send(Ok(b"late".into())).await.unwrap();
    assert_eq!(call.next().await.unwrap().unwrap(), "late");
    drop(call);
    timeout(Duration::from_secs(45), answer.closed()).await.unwrap();
}

#[tokio::test]
async fn each_failure_says_what_it_was() {
    let (_servers, nats, mut requests) = start().await;
    tokio::spawn(async move {
        let (_, answer) = requests.recv().await.unwrap();
        answer.send(Err("it cannot")).await.unwrap();
    });
    let failure = async |host, request: &[u8]| {
        async { Call::open(&nats, host, request).await?.next().await }.await.unwrap_err()
    };
    assert_eq!(failure("far", b"try").await.to_string(), "it cannot");
    assert!(matches!(failure("nobody", b"try").await, CallError::NoResponder));
    let too_long = vec![0; REQUEST_BYTES_MAX + 1];
    assert!(matches!(failure("far", &too_long).await, CallError::RequestTooLong));
    for message in [&[VERSION + 1; 40][..], &[VERSION, PULL], &[]] {
        let reply = nats.client.request(subject(&nats, "far"), message.to_vec().into()).await;
        assert_eq!(&reply.unwrap().payload[1..], b"\0it takes only calls of version 1");
    }
}
