"""Just enough HTTP/2 to behave as no gRPC library would."""

import contextlib
import socket
import struct

from tests.support import pb

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW = 4


def message(body, claimed_bytes=None):
    return struct.pack(">BI", 0, claimed_bytes or len(body)) + body


class RawConnection:
    """With `window=0`, the server can send it no message."""

    def __init__(self, address, window=65_535):
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), 60)
        self._file = self._socket.makefile("rb")
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW, window))
        self._next_stream = 1
        # What may be sent, on the connection (0) and on each stream.
        self._credit = {0: 65_535}
        self._initial_credit = 65_535
        self.ended = {}  # The last frame of each stream that the server has ended.
        self.last_data = b""
        self.closed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self._socket.close()

    def call(self, name):
        method = pb.METHODS[name]
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": f"/{method.containing_service.full_name}/{name}",
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items())
        stream, self._next_stream = self._next_stream, self._next_stream + 2
        self._credit[stream] = 0
        self._send(HEADERS, _END_HEADERS, stream, block.encode())
        return stream

    def ask(self, name, body):
        """Sends a small request whole, and gives its stream."""
        stream = self.call(name)
        self._send(DATA, _END_STREAM, stream, message(body))
        return stream

    def write(self, stream, data):
        """Sends as flow control allows, until the server has had enough. Gives the bytes sent."""
        rest = memoryview(data)
        while rest and not self.closed and stream not in self.ended:
            size = min(len(rest), 16_384, self._credit[0])
            size = min(size, self._initial_credit + self._credit[stream])
            if size <= 0:
                self.receive()
                continue
            self._send(DATA, 0, stream, rest[:size])
            self._credit[0] -= size
            self._credit[stream] -= size
            rest = rest[size:]
        return len(data) - len(rest)

    def wait_to_be_let_go(self, stream, answer_pings=True):
        """Returns the stream's last frame, or nothing if the whole connection was closed."""
        while not self.closed and stream not in self.ended:
            self.receive(answer_pings)
        return self.ended.get(stream, b"")

    def receive(self, answer_pings=True):
        head = b""
        with contextlib.suppress(ConnectionError):
            head = self._file.read(9)
        if len(head) < 9:
            self.closed = True
            return
        size, kind, flags, stream = struct.unpack(">IBBI", b"\0" + head)
        body = self._file.read(size)
        if kind == SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", body))
            self._initial_credit = settings.get(_INITIAL_WINDOW, self._initial_credit)
            self._send(SETTINGS, _ACK, 0, b"")
        elif kind == PING and not flags & _ACK and answer_pings:
            self._send(PING, _ACK, 0, body)
        elif kind == DATA and body:
            self.last_data = body
        elif kind == WINDOW_UPDATE:
            self._credit[stream] += int.from_bytes(body)
        elif kind == RESET or (kind == HEADERS and flags & _END_STREAM):
            self.ended.setdefault(stream, body)

    def _send(self, kind, flags, stream, body):
        try:
            self._socket.sendall(struct.pack(">IBBI", len(body), kind, flags, stream)[1:] + body)
        except ConnectionError:
            self.closed = True
