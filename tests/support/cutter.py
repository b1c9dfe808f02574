"""A relay on loopback whose connections can be reset, for machines on which no firewall rule can be set."""

import contextlib
import select
import socket
import struct
import threading

from support.harness import wait_until

Pair = tuple[socket.socket, socket.socket]


class Cutter:
    """Passes on an orderly close as a close, and a reset as a reset, as a network does."""

    def __init__(self, upstream: str) -> None:
        host, port = upstream.rsplit(":", 1)
        self._upstream = (host, int(port))
        self._port = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._pairs: set[Pair] = set()
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self.refusing = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Cutter":
        return self

    def __exit__(self, *_: object) -> None:
        self._port.shutdown(socket.SHUT_RDWR)
        self._port.close()
        self.cut()

    def cut(self) -> int:
        """Resets every connection at both ends, and returns how many there were."""
        with self._lock:
            pairs, self._pairs = self._pairs, set()
        wait_until(lambda: all(end.fileno() < 0 for pair in pairs for end in pair))
        return len(pairs)

    def count(self) -> int:
        return len(self._pairs)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._port.accept()[0],), daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with near, socket.socket() as far:
            pair = (near, far)
            for end in pair:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if not self.refusing:
                    self._pairs.add(pair)
            try:
                far.connect(self._upstream)
                self._pump(pair)
            except OSError:
                for end in pair:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with self._lock:
                self._pairs.discard(pair)

    def _pump(self, pair: Pair) -> None:
        """Returns once both ends have closed."""
        other = {pair[0]: pair[1], pair[1]: pair[0]}
        unsent = {end: memoryview(b"") for end in pair}
        talking = set(pair)
        while talking:
            readable, writable, _ = select.select(
                [end for end in talking if not unsent[other[end]]], [end for end in pair if unsent[end]], [], 0.01
            )
            if pair not in self._pairs:
                raise ConnectionResetError
            for end in writable:
                unsent[end] = unsent[end][end.send(unsent[end], socket.MSG_DONTWAIT) :]
            for end in readable:
                unsent[other[end]] = memoryview(end.recv(1 << 20))
                if not unsent[other[end]]:
                    talking.remove(end)
                    other[end].shutdown(socket.SHUT_WR)
