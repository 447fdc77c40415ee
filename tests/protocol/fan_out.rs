//! Many subscribers to one filter, and a publisher that sends many packets at once.

use super::common::*;
use crate::support::wire::{subscribe, unsubscribe};

fn texts(client: &mut Client, count: usize) -> Vec<String> {
    (0..count).map(|_| client.receive().text().into()).collect()
}

#[test]
fn each_kind_of_subscriber_gets_a_run_whole_and_in_order() {
    for threads in [1, 3] {
        let daemon = Daemon::start(&format!("threads = {threads}"));
        let join = |connect: Connect, properties: &Properties| {
            let mut client = daemon.connect(&connect);
            client.subscribe_all(&[("run/#", 1)], properties);
            client
        };
        let plain = Properties::default();
        let mut crowd: Vec<_> =
            (0..24).map(|n| join(Connect::new(3 + n % 3, &format!("c{n}")), &plain)).collect();
        let mut identified =
            join(Connect::new(5, "i"), &plain.clone().with_number(SUBSCRIPTION_ID, 7));
        let mut small = join(Connect::new(5, "s").with(MAXIMUM_PACKET_SIZE, 200), &plain);
        let mut publisher = daemon.client("p");
        publisher.subscribe("run/#", NO_LOCAL);

        // Every 50th is one that cannot be part of a run, or that is too large for one subscriber.
        let message = |n: usize| match n % 200 {
            0 => Publish::new("run/a", n.to_string(), 0).retained(),
            50 => Publish { id: n as u16, ..Publish::new("run/a", n.to_string(), 1) },
            100 => Publish::new("run/b", format!("{n:<3000}"), 0),
            150 => Publish::new("run/b", format!("{n:<300}"), 0),
            _ => Publish::new("run/c", format!("{n:<100}"), 0),
        };
        let all: Vec<_> = (0..600).map(message).collect();
        publisher.send(all.iter().flat_map(|message| message.encode(5)).collect::<Vec<_>>());

        let mut expected: Vec<_> = all.iter().map(Publish::text).collect();
        for client in &mut crowd {
            assert_eq!(texts(client, all.len()), expected);
        }
        for text in &expected {
            let message = identified.receive();
            assert_eq!(
                (message.text(), message.properties.number(SUBSCRIPTION_ID)),
                (*text, Some(7))
            );
        }
        expected.retain(|text| text.len() < 200);
        assert_eq!(texts(&mut small, expected.len()), expected);
        daemon.client("last").publish(Publish::new("run/c", "from another", 1));
        assert_eq!(publisher.receive().text(), "from another");
    }
}

#[test]
fn a_run_reaches_those_who_were_subscribed_when_it_was_sent() {
    let daemon = Daemon::start("threads = 1");
    let mut crowd: Vec<_> = (0..6).map(|n| daemon.client(&format!("c{n}"))).collect();
    for client in crowd.iter_mut() {
        client.subscribe("run", 0);
    }
    let say = |text| Publish::new("run", text, 0).encode(5);
    let leave = unsubscribe(5, 8, &["run"]);
    let rejoin = subscribe(5, 9, &[("run", 0)], &Properties::default());
    crowd[0].send([say("a"), leave, say("b"), rejoin, say("c")].concat());
    assert_eq!(texts(&mut crowd[0], 2), ["a", "c"]);

    // What came before a malformed packet counts.
    crowd[0].send([say("d"), vec![0, 0]].concat());
    assert_eq!(texts(&mut crowd[1], 4), ["a", "b", "c", "d"]);
}

#[test]
fn a_subscriber_that_is_behind_gets_small_and_large_messages_in_order() {
    let daemon = Daemon::start("queue = { messages = 40, overflow = 'drop_oldest' }");
    let mut slow = daemon.connect(&Connect::new(5, "slow").with(RECEIVE_MAXIMUM, 1));
    slow.subscribe("t", 1);
    let text =
        |n: usize| format!("{n:<width$}", width = if n.is_multiple_of(7) { 1000 } else { 10 });
    let mut publisher = daemon.client("p");
    for n in 0..100 {
        publisher.publish(Publish::new("t", text(n), 1));
    }
    // The first was in flight, and the oldest of the rest have made room.
    let expected: Vec<_> = [0].into_iter().chain(60..100).map(text).collect();
    assert_eq!(texts(&mut slow, expected.len()), expected);
}
