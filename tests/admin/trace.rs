use super::common::*;

/// The packets up to one of this type, each as `DIRECTION TYPE TEXT`.
fn packets_until(trace: &mut Events, last: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (_, packet) in trace.filter(|(name, _)| name == "packet") {
        let fields = ["direction", "type", "text"].map(|name| packet[name].as_str().unwrap());
        lines.push(fields.join(" ").trim().to_owned());
        if packet["type"] == last {
            break;
        }
    }
    lines
}

#[test]
fn a_trace_has_one_clients_packets_and_no_secret() {
    let (daemon, api) = start("");
    let mut trace = api.stream("/clients/pump/trace");
    daemon.client("other").ping();
    let will = Publish::new("gone", "secret", 0);
    let mut pump = daemon.connect(&Connect::new(5, "pump").login("ann", "secret").will(will));
    pump.subscribe("orders/#", 1);
    pump.publish(Publish::new("level", "secret", 1));
    let data = Properties::default().with_bytes(0x15, "PLAIN").with_bytes(0x16, "secret");
    pump.send(wire::packet(0xf0, &[vec![0x19], data.encode(5)].concat()));

    let lines = packets_until(&mut trace, "DISCONNECT");
    assert_says(&json!(lines[0]), &["in CONNECT", "\"ann\"", "has_password=true", "\"gone\""]);
    assert!(!lines[0].contains("secret"));
    let rest = [
        "out CONNACK session_present=false code=0x00",
        "in SUBSCRIBE id=1 filter=\"orders/#\" qos=1",
        "out SUBACK id=1 code=0x01",
        "in PUBLISH topic=\"level\" qos=1 retain=false dup=false id=2 payload_bytes=6",
        "out PUBACK id=2 code=0x10",
        "in AUTH code=0x19",
        "out DISCONNECT code=0x82",
    ];
    assert_eq!(lines[1..], rest);
}

#[test]
fn a_second_connect_and_a_refused_one_show_no_password() {
    let (daemon, api) = start("");
    let mut trace = api.stream("/clients/pump/trace?payloads=true");
    let connect = Connect::new(5, "pump").login("ann", "secret");
    let mut pump = daemon.connect(&connect);
    pump.send(connect.encode());
    pump.await_close();
    assert_eq!(connack_code(&daemon, &connect.will(Publish::new("$SYS/x", "", 0))), NOT_AUTHORIZED);
    let refusal = trace.find(|(_, data)| {
        assert!(!data.to_string().contains("secret"), "{data}");
        data["text"].as_str().is_none_or(|text| text.starts_with("Refused"))
    });
    assert_says(&refusal.unwrap().1["text"], &["will's topic"]);
}

#[test]
fn a_trace_that_begins_in_the_middle_of_a_large_packet_keeps_in_step() {
    let (daemon, api) = start("");
    let mut pump = daemon.client("pump");
    pump.subscribe("t", 0);
    let packet = Publish::new("t", vec![b'x'; 300_000], 0).encode(5);
    let received = || api.get("/status")["bytes_received"].as_u64().unwrap();
    let before = received();
    pump.send(&packet[..100_000]);
    wait_for("the first part", || (received() == before + 100_000).then_some(()));
    let mut trace = api.stream("/clients/pump/trace?payloads=true");
    pump.send(&packet[100_000..]);
    pump.receive();
    pump.ping();

    let shown = "x".repeat(256);
    let publish = format!(
        "PUBLISH topic=\"t\" qos=0 retain=false dup=false payload_bytes=300000 payload={shown:?}"
    );
    let expected =
        [&format!("in {publish}"), &format!("out {publish}"), "in PINGREQ", "out PINGRESP"];
    assert_eq!(packets_until(&mut trace, "PINGRESP"), expected);
}

#[test]
fn a_trace_that_begins_while_a_packet_is_half_sent_keeps_in_step() {
    let (daemon, api) = start("storage = 'memory'");
    let mut pump = daemon.client("pump");
    pump.subscribe("t", 0);
    // More than the sockets hold.
    daemon.client("shop").publish(Publish::new("t", vec![0x30; 15 << 20], 1));
    pump.stream.peek(&mut [0]).unwrap();
    let mut trace = api.stream("/clients/pump/trace");
    pump.receive();
    pump.ping();
    assert_eq!(packets_until(&mut trace, "PINGRESP"), ["in PINGREQ", "out PINGRESP"]);
}

#[test]
fn a_trace_ends_by_itself() {
    let (_daemon, api) = start("");
    let names: Vec<_> = api.stream("/clients/pump/trace?seconds=1").map(|(name, _)| name).collect();
    assert_eq!(names, ["end"]);
}

#[test]
fn a_reader_that_falls_behind_holds_up_no_client_and_is_told_what_it_missed() {
    let (daemon, api) = start("");
    let mut pump = daemon.client("pump");
    let mut trace = api.stream("/clients/pump/trace?seconds=3600");
    pump.send(Publish::new(&"t".repeat(1500), "", 0).encode(5).repeat(15_000));
    pump.ping();
    let note = trace.find(|(name, _)| name == "note").unwrap();
    assert_says(&note.1["text"], &["left out"]);
}
