"""TCP relays on loopback that can be cut. One thread serves them all."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Iterable
from enum import Enum, auto
from threading import Thread

from .process import free_port

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_READ_BYTES = 1 << 18


class State(Enum):
    OPEN = auto()
    # As a dead network looks to TCP: nothing moves, and all that was sent arrives if it heals.
    SILENT = auto()
    RESETTING = auto()


class Relay:
    def __init__(self, source: str, target: str, target_port: int) -> None:
        self.source, self.target = source, target
        self.port = free_port()
        self._target_port = target_port
        self._state = State.OPEN
        self._moves = asyncio.Event()
        self._moves.set()
        self._ends: set[asyncio.StreamWriter] = set()

    def change(self, state: State) -> None:
        self._state = state
        if state is State.SILENT:
            self._moves.clear()
        else:
            self._moves.set()
        if state is State.RESETTING:
            for end in self._ends:
                _reset(end)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = [writer]
        try:
            await self._moves.wait()
            if self._state is not State.RESETTING:
                far_reader, far = await asyncio.open_connection("127.0.0.1", self._target_port)
                ends.append(far)
                self._ends.update(ends)
                await asyncio.gather(self._pump(reader, far), self._pump(far_reader, writer))
        except OSError:
            pass  # The target is down.
        finally:
            self._ends.difference_update(ends)
            for end in ends:
                if not end.is_closing():
                    _reset(end)

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_READ_BYTES):
                await self._moves.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        await self._moves.wait()
        writer.close()


class Network:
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

    def change(self, relays: Iterable[Relay], state: State) -> None:
        for relay in relays:
            self._loop.call_soon_threadsafe(relay.change, state)


def _reset(end: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        end.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
        )
    end.transport.abort()
