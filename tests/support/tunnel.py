"""A relay on loopback in a process of its own, which can be killed and restarted as an SSH tunnel or a proxy is.

The kernel closes a killed process's connections just as it closes those of a client that exits.
"""

import contextlib
import socket
import subprocess
import sys
import threading
import time


def bind(port: int) -> socket.socket:
    end = socket.socket()
    end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    end.bind(("127.0.0.1", port))
    return end


class Tunnel:
    def __init__(self, upstream: str) -> None:
        self._upstream_port = upstream.rpartition(":")[2]
        # Bound but not listening, this keeps the port ours and refuses connections while there is no relay.
        self._reservation = bind(0)
        self._port = self._reservation.getsockname()[1]
        self._relay: subprocess.Popen[bytes] | None = None
        self.address = f"127.0.0.1:{self._port}"
        self.start()

    def __enter__(self) -> "Tunnel":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._reservation.close()

    def start(self, manner: str = "relays") -> None:
        """A relay that cannot reach its server either "closes" each connection at once, or "complains" in HTTP."""
        self.kill()
        command = [sys.executable, "-IS", __file__, str(self._port), self._upstream_port, manner]
        self._relay = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._relay.stdout and self._relay.stdout.readline() == b"listening\n"

    def kill(self) -> None:
        if self._relay:
            self._relay.kill()
            self._relay.communicate()
        self._relay = None

    def restart(self, meanwhile: str = "refuses", seconds: float = 0.1) -> None:
        self.kill()
        if meanwhile != "refuses":
            self.start(meanwhile)
        time.sleep(seconds)
        self.start()


def pump(source: socket.socket, sink: socket.socket) -> None:
    """Passes on every end, even a reset, as an orderly close."""
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 20):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(near: socket.socket, upstream_port: int, manner: str) -> None:
    with near, contextlib.suppress(OSError):
        if manner == "complains":
            near.recv(4096)
            near.sendall(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        if manner == "relays":
            with socket.create_connection(("127.0.0.1", upstream_port)) as far:
                back = threading.Thread(target=pump, args=(far, near), daemon=True)
                back.start()
                pump(near, far)
                back.join()


def main() -> None:
    port = bind(int(sys.argv[1]))
    port.listen()

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(port.accept()[0], int(sys.argv[2]), sys.argv[3]), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    print("listening", flush=True)
    sys.stdin.read()  # so that it ends with a test that is killed


if __name__ == "__main__":
    main()
