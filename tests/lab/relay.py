"""The cable into a lab machine: a TCP relay that a test can cut, block, stall, delay and meter."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _drop(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _send_at(moment, connection, data):
    time.sleep(max(0, moment - time.monotonic()))
    connection.sendall(data)


class Relay:
    """Joins each client of `listener` (by default a free port on 127.0.0.1) to a new `connect()`."""

    def __init__(self, connect, listener=None):
        self.bytes_in = 0
        self.bytes_out = 0
        self.connections = 0
        self.round_trip_s = 0
        """Half of it is added in each direction. TCP's own acknowledgements are not delayed."""
        self._connect = connect
        self._listener = listener or socket.create_server(("127.0.0.1", 0), backlog=128)
        self.host, self.port = self._listener.getsockname()
        self._lock = threading.RLock()
        self._open = set()
        self._blocked = False
        self._cut_at = None
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Drop every open connection."""
        with self._lock:
            for connection in self._open:
                _drop(connection)

    def cut_after(self, count):
        """Cut once, when `count` more bytes have crossed in either direction."""
        self._cut_at = self.bytes_in + self.bytes_out + count

    def block(self):
        """Hang up on new connections."""
        self._blocked = True

    def unblock(self):
        self._blocked = False

    def stall(self):
        """Keep connections open but pass nothing on, like a link that died without a word."""
        self._flowing.clear()

    def mend(self):
        """Undo `block`, `stall` and `cut_after`."""
        self._blocked, self._cut_at = False, None
        self._flowing.set()

    def close(self):
        _drop(self._listener)
        self.cut()
        self.mend()

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), self._connect() as server:
            with self._lock:
                if self._blocked:
                    return
                self.connections += 1
                self._open |= {client, server}
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(server, client, "bytes_out"), daemon=True)
            back.start()
            self._pump(client, server, "bytes_in")
            back.join()
            with self._lock:
                self._open -= {client, server}

    def _pump(self, source, target, counter):
        try:
            with ThreadPoolExecutor(1) as delayed:
                while data := source.recv(1 << 18):
                    self._flowing.wait()
                    self._count(counter, len(data))
                    if self.round_trip_s:
                        delayed.submit(_send_at, time.monotonic() + self.round_trip_s / 2, target, data)
                    else:
                        target.sendall(data)
            self._flowing.wait()
            target.shutdown(socket.SHUT_WR)
        except OSError:
            _drop(source)
            _drop(target)

    def _count(self, counter, size):
        with self._lock:
            setattr(self, counter, getattr(self, counter) + size)
            if self._cut_at is not None and self.bytes_in + self.bytes_out >= self._cut_at:
                self._cut_at = None
                self.cut()
