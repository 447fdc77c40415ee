//! SCRAM-SHA-256 over AUTH packets, with a client written from RFC 5802.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Packet, Properties, Publish, wire};
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

const METHOD: &str = "SCRAM-SHA-256";

fn broker() -> Daemon {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "ann", "--publish ann/#");
    add_credential(&daemon, "bob", "");
    daemon.launch("allow_anonymous = true");
    daemon
}

fn carrying(method: &str, data: &str) -> Properties {
    Properties::default().with_bytes(0x15, method).with_bytes(0x16, data)
}

fn auth(code: u8, method: &str, data: &str) -> Vec<u8> {
    wire::packet(0xf0, &[vec![code], carrying(method, data).encode(5)].concat())
}

fn first(name: &str) -> String {
    format!("n,,n={name},r=client-nonce")
}

fn begin(daemon: &Daemon, method: &str, data: &str) -> Client {
    let mut client = Client::open(daemon.address(), 5);
    client.send(Connect { properties: carrying(method, data), ..Connect::new(5, "c") }.encode());
    client
}

#[track_caller]
fn challenge(client: &mut Client) -> String {
    match client.next() {
        Packet::Auth { code: CONTINUE, properties } if properties.text(0x15) == Some(METHOD) => {
            properties.text(0x16).unwrap().into()
        }
        other => panic!("{other:?} is no challenge"),
    }
}

/// The client's final message, and the one that the broker has to answer with.
fn prove(name: &str, password: &str, challenge: &str) -> (String, String) {
    let fields: Vec<_> = challenge.split(',').map(|field| &field[2..]).collect();
    let salt = BASE64.decode(fields[1]).unwrap();
    let rounds = fields[2].parse().unwrap();
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, password.as_bytes(), &mut salted);
    let mac = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
    };
    let last = format!("c=biws,r={}", fields[0]);
    let transcript = format!("{},{challenge},{last}", &first(name)[3..]);
    let key = mac(&salted, "Client Key");
    let signature = mac(digest::digest(&digest::SHA256, &key).as_ref(), &transcript);
    let proof: Vec<_> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
    let verifier = mac(&mac(&salted, "Server Key"), &transcript);
    (format!("{last},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(verifier)))
}

/// Answers the challenge that comes next. Returns the code of CONNACK, AUTH or DISCONNECT.
#[track_caller]
fn answer(client: &mut Client, name: &str, password: &str) -> u8 {
    let (proof, expected) = prove(name, password, &challenge(client));
    client.send(auth(CONTINUE, METHOD, &proof));
    let (code, properties) = outcome(client);
    if code == 0 {
        assert_eq!(properties.text(0x15), Some(METHOD)); // [MQTT-4.12.0-5]
        assert_eq!(properties.text(0x16), Some(&*expected));
    }
    code
}

#[track_caller]
fn outcome(client: &mut Client) -> (u8, Properties) {
    match client.next() {
        Packet::ConnAck { code, properties, .. }
        | Packet::Auth { code, properties }
        | Packet::Disconnect { code, properties } => (code, properties),
        other => panic!("{other:?} ends no exchange"),
    }
}

#[track_caller]
pub fn log_in(daemon: &Daemon, name: &str) -> Client {
    let mut client = begin(daemon, METHOD, &first(name));
    assert_eq!(answer(&mut client, name, &password_of(name)), 0);
    client
}

#[test]
fn both_sides_prove_themselves_and_the_credentials_rules_hold() {
    let daemon = broker();
    let mut ann = log_in(&daemon, "ann");
    assert_eq!(["ann/1", "bob/1"].map(|topic| may_publish(&mut ann, topic)), [true, false]);
}

#[test]
fn an_unknown_user_fails_only_at_the_proof_like_a_wrong_password() {
    let daemon = broker();
    for name in ["ann", "eve"] {
        let mut client = begin(&daemon, METHOD, &first(name));
        assert_eq!(answer(&mut client, name, "wrong"), BAD_LOGIN);
    }
}

#[test]
fn an_unknown_users_salt_outlives_a_restart() {
    let mut daemon = broker();
    let salt = |daemon: &Daemon| {
        let challenge = challenge(&mut begin(daemon, METHOD, &first("eve")));
        challenge.split_once(',').unwrap().1.to_owned()
    };
    let before = salt(&daemon);
    daemon.stop();
    daemon.launch("");
    assert_eq!(salt(&daemon), before);
}

#[test]
fn a_proof_cannot_be_replayed() {
    let daemon = broker();
    let [mut one, mut two] = [0, 1].map(|_| begin(&daemon, METHOD, &first("ann")));
    let (proof, _) = prove("ann", &password_of("ann"), &challenge(&mut one));
    challenge(&mut two);
    two.send(auth(CONTINUE, METHOD, &proof));
    assert_eq!(outcome(&mut two).0, BAD_LOGIN);
}

#[test]
fn a_bad_opening_is_refused() {
    let daemon = broker();
    for data in ["", "n,,", "n,,n=ann", "p=tls-unique,,n=ann,r=x", "n,a=bob,n=ann,r=x"] {
        assert_eq!(outcome(&mut begin(&daemon, METHOD, data)).0, BAD_LOGIN, "{data}");
    }
    assert_eq!(outcome(&mut begin(&daemon, "SCRAM-SHA-1", &first("ann"))).0, 0x8c);
    assert_eq!(outcome(&mut begin(&Daemon::start(""), METHOD, &first("ann"))).0, 0x8c);

    let as_bob = Connect { properties: carrying(METHOD, &first("ann")), ..user("bob", "c") };
    assert_eq!(connack_code(daemon.address(), &as_bob), BAD_LOGIN);
}

#[test]
fn a_challenge_takes_nothing_but_its_answer() {
    let daemon = broker();
    for (packet, code) in [
        (auth(CONTINUE, METHOD, "nonsense"), BAD_LOGIN),
        (auth(CONTINUE, "PLAIN", ""), PROTOCOL_ERROR),
        (auth(REAUTHENTICATE, METHOD, &first("ann")), PROTOCOL_ERROR),
        (auth(0, METHOD, ""), PROTOCOL_ERROR),
        (Publish::new("ann/1", "", 0).encode(5), PROTOCOL_ERROR),
        (Connect::new(5, "c").encode(), PROTOCOL_ERROR),
    ] {
        let mut client = begin(&daemon, METHOD, &first("ann"));
        challenge(&mut client);
        client.send(&packet);
        let refusal = client.next();
        assert!(matches!(refusal, Packet::ConnAck { code: c, .. } if c == code), "{refusal:?}");
        assert_eq!(client.try_next(), None);
    }
}

#[test]
fn an_unanswered_challenge_times_out() {
    let mut daemon = broker();
    daemon.stop();
    daemon.launch("mqtt.connect_timeout = '1s'");
    let mut client = begin(&daemon, METHOD, &first("ann"));
    while let Some(packet) = client.try_next() {
        assert!(matches!(packet, Packet::Auth { .. } | Packet::ConnAck { code: BUSY, .. }));
    }
}

#[test]
fn an_unfinished_exchange_evicts_nobody() {
    let daemon = broker();
    let mut ann = log_in(&daemon, "ann");
    let mut rival = begin(&daemon, METHOD, &first("ann"));
    challenge(&mut rival);
    rival.disconnect();
    assert!(ann.ping().is_empty());
}

#[test]
fn reauthentication_lets_traffic_flow_and_brings_the_current_rules() {
    let daemon = broker();
    let mut ann = log_in(&daemon, "ann");
    assert!(may_publish(&mut ann, "ann/1"));
    run(&daemon, "credentials set ann --publish moved/#");

    ann.send(auth(REAUTHENTICATE, METHOD, &first("ann")));
    assert!(may_publish(&mut ann, "ann/1"));
    assert_eq!(answer(&mut ann, "ann", &password_of("ann")), 0);
    assert_eq!(["ann/1", "moved/1"].map(|topic| may_publish(&mut ann, topic)), [false, true]);

    ann.send(auth(REAUTHENTICATE, METHOD, &first("ann")));
    assert_eq!(answer(&mut ann, "ann", &password_of("ann")), 0);
}

#[test]
fn reauthenticating_wrongly_or_as_another_user_ends_the_connection() {
    let daemon = broker();
    for (name, password) in [("ann", "wrong"), ("bob", &*password_of("bob"))] {
        let mut ann = log_in(&daemon, "ann");
        ann.send(auth(REAUTHENTICATE, METHOD, &first(name)));
        assert_eq!(answer(&mut ann, name, password), NOT_AUTHORIZED);
        assert_eq!(ann.try_next(), None);
    }
}

#[test]
fn auth_out_of_turn_is_a_protocol_error() {
    let daemon = broker();
    let again = auth(REAUTHENTICATE, METHOD, &first("ann"));
    for packets in [
        auth(CONTINUE, METHOD, ""),
        auth(REAUTHENTICATE, "PLAIN", ""),
        [&again[..], &again].concat(),
    ] {
        let mut ann = log_in(&daemon, "ann");
        ann.send(packets);
        assert_eq!(ann.await_close(), Some(PROTOCOL_ERROR));
    }
    let mut plain = daemon.connect(&user("bob", "plain"));
    plain.send(again);
    assert_eq!(plain.await_close(), Some(PROTOCOL_ERROR));
}

#[test]
fn a_challenge_above_the_clients_maximum_packet_size_is_not_sent() {
    let properties = carrying(METHOD, &first("ann")).with_number(0x27, 40);
    let connect = Connect { properties, ..Connect::new(5, "c") };
    assert_eq!(Client::try_connect(broker().address(), &connect).err(), Some(0x95));
}
