"""Reads and writes retained topics in bulk."""

from collections.abc import Collection, Iterable

from .client import Client
from .link import Loop
from .report import RunError
from .wire import Message


def read(
    loop: Loop, reader: Client, topic_filter: bytes, expected: Collection[bytes]
) -> dict[bytes, bytes]:
    """What a new subscriber is sent first on each topic.

    MQTT does not mark the end of the replay, so this waits for the `expected` topics.
    """
    values: dict[bytes, bytes] = {}

    def keep(message: Message) -> None:
        if message.retain:
            values.setdefault(message.topic, message.payload)

    reader.listen([topic_filter], 1, keep)
    reader.join()
    loop.wait(lambda: all(topic in values for topic in expected))
    reader.leave()
    return values


def write(loop: Loop, writer: Client, topics: Iterable[bytes], payload: bytes) -> None:
    """Retains `payload` on each topic, or clears them if it is empty, and awaits the acks."""
    writer.join()
    for topic in topics:
        if not loop.wait(lambda: writer.has_room):
            break
        writer.publish(Message(topic, payload, qos=1, retain=True))
    if not loop.wait(lambda: writer.is_settled):
        raise RunError(f"the broker did not acknowledge the retained messages of {writer.name}")
    writer.leave()
