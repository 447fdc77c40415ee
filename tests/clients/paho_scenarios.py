"""Scenarios with paho-mqtt against a broker on loopback.

Usage: SCENARIO PROTOCOL_LEVEL SCHEME PORT CA_FILE
"""

import sys
from queue import Queue

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

TIMEOUT_SECONDS = 50
SCENARIO = sys.argv[1]
VERSION = int(sys.argv[2])
SCHEME = sys.argv[3]
PORT = int(sys.argv[4])
CA_FILE = sys.argv[5]


class Client:
    """A connected client whose calls wait for the broker's reply."""

    def __init__(self, client_id: str, *, persistent: bool = False, will: str = "") -> None:
        self.replies = Queue()
        self.messages = Queue()
        self.disconnects = Queue()
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if VERSION == 5 else not persistent,
            protocol=VERSION,
            transport="websockets" if SCHEME in ("ws", "wss") else "tcp",
            reconnect_on_failure=False,
        )
        if SCHEME in ("mqtts", "wss"):
            self.paho.tls_set(CA_FILE)
        self.paho.on_connect = lambda *a: self.replies.put(a[2:4])
        self.paho.on_subscribe = lambda *a: self.replies.put(a[2:4])
        self.paho.on_message = lambda *a: self.messages.put(a[2])
        self.paho.on_disconnect = lambda *a: self.disconnects.put(a[3])
        if will:
            self.paho.will_set("wills", will, qos=1)
        options = {}
        if VERSION == 5 and persistent:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = 3600
            options = {"clean_start": False, "properties": properties}
        self.paho.connect("127.0.0.1", PORT, **options)
        self.paho.loop_start()
        flags, code = self.replies.get(timeout=TIMEOUT_SECONDS)
        assert not code.is_failure, code
        self.session_present = flags.session_present

    def subscribe(self, topic_filter: str, qos: int) -> None:
        self.paho.subscribe(topic_filter, qos)
        _, codes = self.replies.get(timeout=TIMEOUT_SECONDS)
        assert [code.value for code in codes] == [qos], codes

    def receive(self) -> mqtt.MQTTMessage:
        return self.messages.get(timeout=TIMEOUT_SECONDS)


def order() -> None:
    subscriber = Client("subscriber")
    publisher = Client("publisher")
    subscriber.subscribe("counts/+", 2)
    for qos in range(3):
        for number in range(100):
            publisher.paho.publish(f"counts/{qos}", number, qos)
        for number in range(100):
            message = subscriber.receive()
            assert (int(message.payload), message.qos) == (number, qos)


def session() -> None:
    device = Client("device", persistent=True)
    assert not device.session_present
    device.subscribe("commands", 2)
    device.paho.disconnect()
    device.disconnects.get(timeout=TIMEOUT_SECONDS)
    publisher = Client("publisher")
    for qos in (1, 2):
        publisher.paho.publish("commands", qos, qos).wait_for_publish(TIMEOUT_SECONDS)
    device = Client("device", persistent=True)
    assert device.session_present == (VERSION != 3)
    assert [device.receive().payload for _ in range(2)] == [b"1", b"2"]


def request() -> None:
    service = Client("service")
    caller = Client("caller")
    service.subscribe("$share/workers/ask", 1)
    caller.subscribe("answers", 1)
    properties = Properties(PacketTypes.PUBLISH)
    properties.ResponseTopic = "answers"
    properties.CorrelationData = b"\x00\xff"
    properties.UserProperty = [("via", "b"), ("via", "a")]
    caller.paho.publish("ask", "ping", 1, properties=properties)
    asked = service.receive().properties
    service.paho.publish(asked.ResponseTopic, "pong", 1, properties=asked)
    answer = caller.receive()
    assert answer.payload == b"pong"
    assert answer.properties.json() == properties.json()


def takeover() -> None:
    observer = Client("observer")
    observer.subscribe("wills", 1)
    old = Client("device", will="old")
    Client("device", will="new")
    code = old.disconnects.get(timeout=TIMEOUT_SECONDS)
    assert code == "Session taken over" if VERSION == 5 else code.is_failure, code
    assert observer.receive().payload == b"old"


{"order": order, "session": session, "request": request, "takeover": takeover}[SCENARIO]()
