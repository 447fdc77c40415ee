use crate::support::tools::{self, Tool};

/// Subscribes, and prints the QoS of each large message that comes back whole.
const ECHO: &str = r#"
    const [url, level] = process.argv.slice(1), payload = require("crypto").randomBytes(200000);
    const options = { protocolVersion: +level, protocolId: level == 3 ? "MQIsdp" : "MQTT" };
    const client = require("mqtt").connect(url, { ...options, reconnectPeriod: 0 });
    client.on("connect", () => client.subscribe("t", { qos: 2 }, () => client.publish("t", payload)));
    client.on("message", (topic, got, { qos }) => {
        if (got.equals(payload)) console.log(qos);
        qos < 2 ? client.publish("t", got, { qos: qos + 1 }) : client.end();
    });
"#;

#[test]
fn messages_come_back_over_ws_and_wss_in_every_version() {
    for scheme in ["ws", "wss"] {
        let daemon = super::listening_on(scheme, "");
        for level in ["3", "4", "5"] {
            let url = format!("{scheme}://{}/mqtt", daemon.address());
            let mut node = tools::node();
            node.env("NODE_EXTRA_CA_CERTS", daemon.path("ca.pem"));
            node.args(["--no-warnings", "-e", ECHO, &url, level]);
            assert_eq!(Tool::spawn(&mut node).finish(), "0\n1\n2\n", "{url}, level {level}");
        }
    }
}
