//! Clients that leave every kind of state behind, and then come back for it.

use crate::support::codes::{
    MESSAGE_EXPIRY, NO_LOCAL, RETAIN_AS_PUBLISHED, SESSION_EXPIRY, SUBSCRIPTION_ID,
};
use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Client, Connect, Packet, Properties, Publish};
use std::net::SocketAddr;

/// Long enough for the fixtures to outlive this project.
const SIXTY_YEARS_S: u32 = 60 * 365 * 86_400;
const UNRELEASED_ID: u16 = 77;

fn sessions() -> [Connect; 4] {
    let lasting = Connect { clean: false, ..Connect::new(5, "five") };
    [
        Connect::new(3, "three").persistent(),
        Connect::new(4, "four é").persistent(),
        lasting.with(SESSION_EXPIRY, SIXTY_YEARS_S),
        Connect::new(4, "busy").persistent(),
    ]
}

fn sender() -> Connect {
    Connect::new(4, "sender").persistent()
}

fn with_properties(publish: Publish) -> Publish {
    let properties = Properties::default()
        .with_number(0x01, 1)
        .with_bytes(0x03, "text/plain")
        .with_bytes(0x08, "answers/7")
        .with_bytes(0x09, [0, 255, 1])
        .with_user("k", "first")
        .with_user("k", "second");
    Publish { properties, ..publish }.with(MESSAGE_EXPIRY, SIXTY_YEARS_S)
}

pub fn prepare(address: SocketAddr) {
    let [mut three, mut four, mut five, mut busy] =
        sessions().map(|s| Client::connect(address, &s));
    three.subscribe("data/+", 1);
    four.subscribe_all(
        &[("data/#", 2), ("/lead//x", 1), ("$odd/#", 1), ("gone", 1)],
        &Properties::default(),
    );
    four.unsubscribe(&["gone"]);
    let identified = Properties::default().with_number(SUBSCRIPTION_ID, 300);
    five.subscribe_all(&[("data/#", 2 | NO_LOCAL | RETAIN_AS_PUBLISHED)], &identified);
    busy.subscribe("busy/#", 2);
    for client in [&mut three, &mut four, &mut five, &mut busy] {
        client.subscribe("end", 1);
    }
    for client in [three, four, five] {
        client.disconnect();
    }

    let mut feeder = Client::connect(address, &Connect::new(5, "feeder"));
    for (topic, qos) in [("busy/received", 2), ("busy/unacknowledged", 1), ("busy/unreceived", 2)] {
        feeder.publish(Publish::new(topic, "in flight", qos));
    }
    let [received, ..] = [(); 3].map(|()| busy.next_publish());
    busy.send(wire::ack(PUBREC, received.id));
    busy.await_ack(PUBREL, received.id);
    busy.disconnect();

    let messages = [
        Publish::new("busy/queued", "behind the flights", 1),
        Publish::new("data/plain", "1", 1),
        with_properties(Publish::new("data/properties", "2", 2)),
        Publish::new("data/kept", "older", 1).retained(),
        with_properties(Publish::new("data/kept", "newer", 1).retained()),
        Publish::new("data/empty", "", 1),
        Publish::new("data/deep/bytes", (0..=255).cycle().take(2500).collect::<Vec<u8>>(), 2),
        Publish::new("/lead//x", "3", 1),
        Publish::new("$odd/x", "4", 1),
        Publish::new("kept/zero", "at QoS 0", 0).retained(),
        Publish::new("kept/two", [0, 255], 2).retained(),
        Publish::new("kept/cleared", "5", 1).retained(),
        Publish::new("kept/cleared", "", 1).retained(),
    ];
    for message in messages {
        feeder.publish(message);
    }

    let mut sender = Client::connect(address, &sender());
    let unreleased = Publish::new("data/unreleased", "once", 2).retained();
    sender.send(Publish { id: UNRELEASED_ID, ..unreleased }.encode(4));
    sender.await_ack(PUBREC, UNRELEASED_ID);
    sender.disconnect();
}

/// All that the clients see when they are back, a line for each packet.
pub fn observe(address: SocketAddr) -> Vec<String> {
    let mut sender = Client::connect(address, &sender());
    let mut seen = vec![format!("sender resumes: {}", sender.session_present)];
    sender.send(wire::ack(PUBREL, UNRELEASED_ID));
    sender.await_ack(PUBCOMP, UNRELEASED_ID);

    // Nobody subscribes again, so these arrive only by the subscriptions from before.
    let mut feeder = Client::connect(address, &Connect::new(5, "feeder"));
    for topic in ["data/later", "/lead//x", "$odd/y", "gone", "busy/later"] {
        feeder.publish(Publish::new(topic, "later", 2).retained());
    }
    let mut clients = sessions().map(|connect| (Client::connect(address, &connect), connect));
    clients[2].0.publish(Publish::new("data/own", "not for five", 1));
    feeder.publish(Publish::new("end", "", 1));
    for (mut client, Connect { client_id, version, .. }) in clients {
        if version > 3 {
            seen.push(format!("{client_id} resumes: {}", client.session_present));
        }
        seen.extend(read_to_end(&mut client).iter().map(|line| format!("{client_id}: {line}")));
    }

    let mut newcomer = Client::connect(address, &Connect::new(5, "newcomer"));
    newcomer.subscribe_all(&[("data/#", 2), ("kept/#", 2), ("end", 1)], &Properties::default());
    feeder.publish(Publish::new("end", "", 1));
    let mut retained = read_to_end(&mut newcomer);
    retained.sort();
    seen.extend(retained.iter().map(|line| format!("newcomer: {line}")));
    seen
}

fn read_to_end(client: &mut Client) -> Vec<String> {
    let mut lines = Vec::new();
    let mut answered = Vec::new();
    loop {
        match client.next() {
            Packet::Publish(publish) if publish.topic == "end" => return lines,
            Packet::Publish(publish) => {
                lines.push(describe(&publish));
                if publish.qos > 0 {
                    client.send(wire::ack(
                        [PUBACK, PUBREC][usize::from(publish.qos) - 1],
                        publish.id,
                    ));
                    answered.push(publish.id);
                }
            }
            Packet::Ack { kind: PUBREL, id, .. } => {
                lines.extend((!answered.contains(&id)).then(|| format!("PUBREL {id}")));
                client.send(wire::ack(PUBCOMP, id));
            }
            other => panic!("{other:?}"),
        }
    }
}

fn describe(publish: &Publish) -> String {
    let Publish { topic, payload, qos, retain, .. } = publish;
    // A message that was in flight has to keep its packet id.
    let flight = (payload == b"in flight").then_some((publish.id, publish.dup));
    let expires =
        publish.properties.number(MESSAGE_EXPIRY).map(|s| (1..=SIXTY_YEARS_S).contains(&s));
    let mut properties = publish.properties.0.clone();
    properties.retain(|(id, _)| *id != MESSAGE_EXPIRY);
    properties.sort_by_key(|(id, _)| *id);
    let sum = crc32fast::hash(payload);
    format!("{topic} {sum:x} qos {qos} retain {retain} {flight:?} {expires:?} {properties:?}")
}
