"""Links that carry no CUDA: a copy of `yonder` whose workers echo, and relays that a test puts in between."""

import contextlib
import shutil
import socket
import struct
import threading
from pathlib import Path

from support.harness import BUILD, CPU_DRIVER, YONDER, Process, Server

ECHO_CLIENT = BUILD / "tests/support/echo_client"
HELLO = struct.Struct("<6sHHH")


def install(root):
    (root / "bin").mkdir(parents=True)
    (root / "lib/yonder/client").mkdir(parents=True)
    for name in ("yonder-worker", "yonder-nvml-worker"):
        (root / "lib/yonder" / name).symlink_to(BUILD / "tests/support/echo_worker")
    (root / "lib/yonder" / CPU_DRIVER.name).symlink_to(CPU_DRIVER)
    return Path(shutil.copy(YONDER, root / "bin"))


class EchoServer(Server):
    def __init__(self, root, key, *flags, host="127.0.0.1", env=None, prefix=()):
        self.key = key
        self.yonder = install(root)
        options = [
            "--listen",
            f"{host}:0",
            "--key",
            key,
            "--device",
            "cpu",
            "--warm",
            "0",
            "--cache-dir",
            root / "cache",
        ]
        self.process = Process([*prefix, self.yonder, "serve", *options, *flags], env)
        self.address = self.process.expect(r"yonder: serving .* on (\S+:\d+)")[1]

    def client(self, *words, prefix=(), **variables):
        return Process([*prefix, ECHO_CLIENT, *words], {**self.client_environment(), **variables})

    def echo(self, *words, **variables):
        with self.client(*words, **variables) as process:
            return process.finish()

    def connect(self):
        host, port = self.address.rsplit(":", 1)
        return socket.create_connection((host, int(port)), timeout=20)


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


@contextlib.contextmanager
def listener(handle):
    """Gives the address of a port that runs handle(connection) in a thread for each connection."""

    def serve(connection):
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(port.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as port:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{port.getsockname()[1]}"
        port.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def tap(server):
    """A relay to the server. Gives its address and a list of what the client has sent on each connection."""
    recordings = []

    def pump(source, sink, recording):
        with contextlib.suppress(OSError):
            while chunk := source.recv(65536):
                recording += chunk
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def relay(client):
        recording = bytearray()
        recordings.append(recording)
        with server.connect() as upstream:
            threading.Thread(target=pump, args=(upstream, client, bytearray()), daemon=True).start()
            pump(client, upstream, recording)

    with listener(relay) as address:
        yield address, recordings
