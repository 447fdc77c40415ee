"""Reads and writes many retained topics."""

from collections.abc import Collection, Iterable

from testkit.mqtt.client import Client
from testkit.mqtt.codec import Message
from testkit.mqtt.connection import EventLoop
from testkit.report import RunError


def read(
    loop: EventLoop, reader: Client, topic_filter: bytes, expected: Collection[bytes]
) -> dict[bytes, bytes]:
    """Returns the retained payload that a new subscriber receives on each topic.

    MQTT does not mark the end of the retained messages, so this waits for the `expected` topics.
    """
    values: dict[bytes, bytes] = {}

    def keep(message: Message) -> None:
        if message.retain:
            values.setdefault(message.topic, message.payload)

    reader.set_subscriptions([topic_filter], 1, keep)
    reader.connect_and_wait()
    loop.wait(lambda: all(topic in values for topic in expected))
    reader.disconnect()
    return values


def write(loop: EventLoop, writer: Client, topics: Iterable[bytes], payload: bytes) -> None:
    """Retains `payload` on each topic, or clears them if it is empty, and waits for the PUBACKs."""
    writer.connect_and_wait()
    for topic in topics:
        if not loop.wait(lambda: writer.has_room):
            break
        writer.publish(Message(topic, payload, qos=1, retain=True))
    if not loop.wait(lambda: writer.is_settled):
        raise RunError(f"the broker did not acknowledge the retained messages of {writer.name}")
    writer.disconnect()
