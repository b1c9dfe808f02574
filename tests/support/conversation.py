"""A second implementation of docs/protocol.md, which shares no code with Yonder, and a recorder of clients.

To record a new version:  PYTHONPATH=tests python3 tests/support/conversation.py > tests/formats/N/conversation.json
"""

import ctypes
import functools
import hashlib
import hmac
import json
import select
import socket
import struct
import sys
from ctypes import c_char_p, c_int, c_uint, c_void_p

from support.echo_link import HELLO, listener
from support.harness import ROOT, YONDER, Server, keygen, run, sanitizer_environment, scratch_folder

CLAIM = struct.Struct("<16sIBBBBQ")
REPLY = struct.Struct("<HHI16s32s")
FRAME = struct.Struct("<IHHQQ")
ACK_CHANNEL = 32
TEXT = b"the same bytes come back"

PROGRAM = f"""
import ctypes
cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t({len(TEXT)})
context, stream, address = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
seen = ctypes.create_string_buffer(size.value)
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1 << 60)) == 2
assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == cuda.cuStreamCreate(ctypes.byref(stream), 0) == 0
assert cuda.cuMemcpyHtoDAsync_v2(address, {TEXT!r}, size, stream) == cuda.cuStreamSynchronize(stream) == 0
assert cuda.cuMemcpyDtoH_v2(seen, address, size) == cuda.cuStreamDestroy_v2(stream) == cuda.cuMemFree_v2(address) == 0
print(bytes(address).hex())
"""


@functools.cache
def openssl():
    """Python's own ssl module has no pre-shared keys before 3.13."""
    library = ctypes.CDLL("libssl.so.3")
    for name in ("TLS_method", "SSL_CTX_new", "SSL_new", "SSL_get_rbio"):
        getattr(library, name).restype = c_void_p
    return library


class Tls:
    """A blocking TLS connection with a pre-shared key. With no tenant's name, it is the accepting end."""

    def __init__(self, connection, secret, name=None):
        identity = f"{name}:{hashlib.sha256(secret).hexdigest()[:8]}".encode()

        def offer(_ssl, _hint, out, _out_room, key, _key_room):
            ctypes.memmove(out, identity + b"\0", len(identity) + 1)
            return find(None, None, key, None)

        def find(_ssl, _name, key, _key_room):
            ctypes.memmove(key, secret, len(secret))
            return len(secret)

        library = openssl()
        context = c_void_p(library.SSL_CTX_new(c_void_p(library.TLS_method())))
        self.ssl = c_void_p(library.SSL_new(context))
        library.SSL_set_ciphersuites(self.ssl, b"TLS_AES_128_GCM_SHA256")
        library.SSL_set_num_tickets(self.ssl, ctypes.c_size_t(0))
        self.attach(connection)
        if name:
            self.callback = ctypes.CFUNCTYPE(c_uint, c_void_p, c_char_p, c_void_p, c_uint, c_void_p, c_uint)(offer)
            library.SSL_set_psk_client_callback(self.ssl, self.callback)
        else:
            self.callback = ctypes.CFUNCTYPE(c_uint, c_void_p, c_char_p, c_void_p, c_uint)(find)
            library.SSL_set_psk_server_callback(self.ssl, self.callback)
        assert (library.SSL_connect if name else library.SSL_accept)(self.ssl) == 1

    def attach(self, connection):
        self.connection = connection
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 60, 0))
        openssl().SSL_set_fd(self.ssl, connection.fileno())

    def fileno(self):
        return self.connection.fileno()

    def counts(self):
        """The bytes received and sent on the present connection, beneath TLS."""
        bio = c_void_p(openssl().SSL_get_rbio(self.ssl))
        return openssl().BIO_number_read(bio), openssl().BIO_number_written(bio)

    def send(self, data):
        assert openssl().SSL_write(self.ssl, data, c_int(len(data))) == len(data)

    def receive(self, size=1 << 14):
        """Returns the text of at most one record, or nothing once the stream has ended."""
        room = ctypes.create_string_buffer(size)
        got = openssl().SSL_read(self.ssl, room, c_int(size))
        return room.raw[: max(got, 0)]

    def receive_all(self, size):
        data = b""
        while len(data) < size:
            more = self.receive(size - len(data))
            assert more, "the connection has ended"
            data += more
        return data

    def receive_line(self):
        line = b""
        while not line.endswith(b"\n"):
            line += self.receive_all(1)
        return line

    def receive_frame(self):
        header = self.receive_all(FRAME.size)
        return header + self.receive_all(extent(header) - FRAME.size)


def extent(frame):
    return FRAME.size + (FRAME.unpack_from(frame)[0] + 7) // 8 * 8


def frames(stream):
    while stream:
        yield stream[: extent(stream)]
        stream = stream[extent(stream) :]


def sign(claim, secret):
    return claim[: CLAIM.size] + hmac.digest(secret, claim[: CLAIM.size], "sha256")[:16]


def dial(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def take(connection, size):
    return connection.recv(size, socket.MSG_WAITALL)


class Recorder:
    """Stands between a client and its server, with their key."""

    def __init__(self, server):
        self.server = server
        self.secret = bytes.fromhex(server.key.read_text().split()[2])
        self.connections = []

    def relay(self, near):
        with dial(self.server.address) as far:
            opening = take(near, HELLO.size)
            is_lane = HELLO.unpack(opening)[3] == 2
            opening += take(near, CLAIM.size + 16) if is_lane else b""
            far.sendall(opening)
            answer = take(far, HELLO.size)
            answer += take(far, 8) if is_lane else b""
            near.sendall(answer)
            record = {"opening": opening, "answer": answer, "sent": b"", "received": b""}
            self.connections.append(record)
            if is_lane and CLAIM.unpack_from(opening, HELLO.size)[2] == ACK_CHANNEL:
                while message := near.recv(4096):
                    far.sendall(message)
                return
            name, secret = "ann", self.secret
            if is_lane:
                name, secret = "lane", REPLY.unpack_from(self.connections[1]["received"])[4]
            client, server = Tls(near, secret), Tls(far, secret, name)
            while data := (source := select.select([client, server], [], [])[0][0]).receive():
                record["sent" if source is client else "received"] += data
                (server if source is client else client).send(data)


def record(key):
    with Server(key, "--device", "cpu", "--transport", "tcp") as server:
        recorder = Recorder(server)
        with listener(recorder.relay) as address:
            flags = ["--server", address, "--key", key, "--memory", "64M", "--name", "recorded"]
            result = run([YONDER, "run", *flags, sys.executable, "-c", PROGRAM], sanitizer_environment())
    assert result.returncode == 0, result
    control, admission, lane, acknowledgements = recorder.connections[:4]

    def parts(connection, sent, received):
        opening = {name: connection[name].hex() for name in ("opening", "answer")}
        return {**opening, "sent": [part.hex() for part in sent], "received": [part.hex() for part in received]}

    def request(connection):
        sizes = [int.from_bytes(connection[way][:2], "little") for way in ("sent", "received")]
        return parts(connection, [connection["sent"][: sizes[0]]], [connection["received"][: sizes[1]]])

    def lines(way):
        return [json.loads(line) for line in control[way][int.from_bytes(control[way][:2], "little") :].splitlines()]

    return {
        "address": result.stdout.strip(),
        "control": {**request(control), "questions": lines("sent"), "answers": lines("received")},
        "admission": request(admission),
        "lane": parts(lane, frames(lane["sent"]), frames(lane["received"])),
        "acknowledgements": parts(acknowledgements, [], []),
    }


if __name__ == "__main__":
    copy = keygen(scratch_folder() / "ann.key")
    copy.write_text((ROOT / "tests/formats/1/ann.key").read_text())
    print(json.dumps(record(copy), indent=1))
