"""TLS from a client's side, as a layer over bytes."""

import contextlib
import ssl

from .report import RunError

_RECORD_BYTES = 16384


def context(cafile: str | None) -> ssl.SSLContext:
    """Trusts the authorities in `cafile`, or else the system's."""
    try:
        return ssl.create_default_context(cafile=cafile)
    except OSError as error:
        raise RunError(f'cannot use "{cafile}": {error}; check --cafile') from error


class Session:
    def __init__(self, trust: ssl.SSLContext, host: str) -> None:
        self.is_handshaking = True
        self.has_ended = False
        self._host = host
        self._held = b""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = trust.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.decrypt(b"")

    def encrypt(self, plain: bytes) -> bytes:
        """Returns all that is due for the socket. `plain` is held until the handshake has ended."""
        self._held += plain
        if self._held and not self.is_handshaking:
            self._tls.write(self._held)
            self._held = b""
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            with contextlib.suppress(ssl.SSLWantReadError):
                if self.is_handshaking:
                    self._tls.do_handshake()
                    self.is_handshaking = False
                while chunk := self._tls.read(_RECORD_BYTES):
                    plain += chunk
                self.has_ended = True
        except ssl.SSLError as error:
            raise RunError(
                f"TLS with {self._host} failed: {error}; check --host, --port and --cafile"
            ) from error
        return plain
