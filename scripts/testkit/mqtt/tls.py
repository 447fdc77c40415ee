"""The client's side of TLS, without I/O."""

import contextlib
import ssl

from testkit.report import RunError

_RECORD_BYTES = 16384


def context(cafile: str | None) -> ssl.SSLContext:
    """Returns a context that trusts the authorities in `cafile`, or else the system's."""
    try:
        return ssl.create_default_context(cafile=cafile)
    except OSError as error:
        raise RunError(f'cannot use "{cafile}": {error}; check --cafile') from error


class TlsStream:
    def __init__(self, tls_context: ssl.SSLContext, host: str) -> None:
        self.is_handshaking = True
        self.has_ended = False
        self._host = host
        self._buffered = b""
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = tls_context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.decrypt(b"")

    def encrypt(self, plain: bytes) -> bytes:
        """Returns the bytes to write to the socket. `plain` is buffered during the handshake."""
        self._buffered += plain
        if self._buffered and not self.is_handshaking:
            self._tls.write(self._buffered)
            self._buffered = b""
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
