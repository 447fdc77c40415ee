"""TCP relays on loopback that can be cut. One thread runs them all."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Iterable
from enum import Enum, auto
from threading import Thread

from testkit.servers.process import free_port

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_READ_BYTES = 1 << 18


class RelayState(Enum):
    OPEN = auto()
    # A network partition: nothing is forwarded, and all that was sent arrives when it ends.
    SILENT = auto()
    # Open connections are reset, and so are new ones.
    RESETTING = auto()


class Relay:
    """Forwards the connections of the process named `source` to the one named `target`."""

    def __init__(self, source: str, target: str, target_port: int) -> None:
        self.source = source
        self.target = target
        self.port = free_port()
        self._target_port = target_port
        self._state = RelayState.OPEN
        self._is_forwarding = asyncio.Event()
        self._is_forwarding.set()
        self._ends: set[asyncio.StreamWriter] = set()

    def set_state(self, state: RelayState) -> None:
        self._state = state
        if state is RelayState.SILENT:
            self._is_forwarding.clear()
        else:
            self._is_forwarding.set()
        if state is RelayState.RESETTING:
            for end in self._ends:
                _reset(end)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = [writer]
        try:
            await self._is_forwarding.wait()
            if self._state is not RelayState.RESETTING:
                target_reader, target_writer = await asyncio.open_connection(
                    "127.0.0.1", self._target_port
                )
                ends.append(target_writer)
                self._ends.update(ends)
                await asyncio.gather(
                    self._forward(reader, target_writer), self._forward(target_reader, writer)
                )
        except OSError:
            pass  # The target is down.
        finally:
            self._ends.difference_update(ends)
            for end in ends:
                if not end.is_closing():
                    _reset(end)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_READ_BYTES):
                await self._is_forwarding.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        await self._is_forwarding.wait()
        writer.close()


class Network:
    """All the relays of a cluster."""

    def __init__(self) -> None:
        self.relays: list[Relay] = []
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, daemon=True).start()

    def add(self, source: str, target: str, target_port: int) -> Relay:
        relay = Relay(source, target, target_port)
        listening = asyncio.start_server(relay.serve, "127.0.0.1", relay.port)
        self._servers.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result())
        self.relays.append(relay)
        return relay

    def set_state(self, relays: Iterable[Relay], state: RelayState) -> None:
        for relay in relays:
            self._loop.call_soon_threadsafe(relay.set_state, state)


def _reset(end: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        end.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
        )
    end.transport.abort()
