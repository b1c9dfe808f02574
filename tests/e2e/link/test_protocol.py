"""What clients said, as recorded in tests/formats: today's is served, and older ones are told to upgrade."""

import contextlib
import json
import re
import shutil
import socket
import struct

import pytest
from support.conversation import CLAIM, FRAME, REPLY, TEXT, Tls, dial, sign, take
from support.echo_link import HELLO, listener, read_to_end
from support.harness import ROOT, YONDER, Server, run, wait_until

RECORDINGS = sorted((ROOT / "tests/formats").glob("*/conversation.json"))
MESSAGE_REPLY = 0
VERDICT_VERSION = 1


def shape(value):
    """What a reader relies on: the fields, and the types of their values."""
    if isinstance(value, dict):
        return {(name, inner) for name, each in value.items() if each is not None for inner in shape(each)}
    return {type(value)}


class Replay(contextlib.ExitStack):
    """Says what was recorded, with this server's token, ticket and address in place of the recorded ones."""

    def __init__(self, path, folder):
        super().__init__()
        self.recording = json.loads(path.read_text())
        key = folder / "ann.key"
        shutil.copy(ROOT / "tests/formats/1/ann.key", key)
        key.chmod(0o600)
        self.key = bytes.fromhex(key.read_text().split()[2])
        self.server = self.enter_context(Server(key, "--device", "cpu", "--warm", "0", "--transport", "tcp"))
        self.changes = {}
        self.attempts = 0

    def bytes(self, text):
        data = bytes.fromhex(text)
        for old, new in self.changes.items():
            data = data.replace(old, new)
        return data

    def request(self, name):
        recorded = self.recording[name]
        connection = self.enter_context(dial(self.server.address))
        connection.sendall(self.bytes(recorded["opening"]))
        assert take(connection, HELLO.size).hex() == recorded["answer"]
        session = Tls(connection, self.key, "ann")
        session.send(self.bytes(recorded["sent"][0]))
        reply, expected = session.receive(), bytes.fromhex(recorded["received"][0])
        assert REPLY.unpack_from(reply)[0] == len(reply) >= len(expected)
        assert REPLY.unpack_from(reply)[1:3] == REPLY.unpack_from(expected)[1:3]
        return session, *REPLY.unpack_from(reply)[3:]

    def converse(self, control, turns):
        for question, expected in turns:
            control.send(json.dumps(question).encode() + b"\n")
            answer = json.loads(control.receive_line())
            assert shape(expected) <= shape(answer), question
            if "token" in expected:
                self.changes[bytes.fromhex(expected["token"])] = bytes.fromhex(answer["token"])

    def claim(self, name, received=0):
        """Returns the connection, and how many bytes the worker has had."""
        opening = self.bytes(self.recording[name]["opening"])
        self.attempts += 1
        claim = CLAIM.pack(self.ticket, self.attempts, *CLAIM.unpack_from(opening, HELLO.size)[2:6], received)
        connection = self.enter_context(dial(self.server.address))
        connection.sendall(opening[: HELLO.size] + sign(claim, self.secret))
        assert self.recording[name]["answer"].startswith(take(connection, HELLO.size).hex())
        return connection, int.from_bytes(take(connection, 8), "little")

    def open_lane(self):
        """Returns the turns of the control session that come after the calls."""
        recorded = self.recording["control"]
        turns = list(zip(recorded["questions"], recorded["answers"], strict=True))
        granted = ["token" in answer for _, answer in turns].index(True) + 1
        self.control, *_ = self.request("control")
        self.converse(self.control, turns[:granted])
        _, self.ticket, self.secret = self.request("admission")
        self.lane = Tls(self.claim("lane")[0], self.secret, "lane")
        self.claim("acknowledgements")
        return turns[granted:]

    def call(self, request, replies):
        """Returns all that the worker sent up to its reply."""
        self.lane.send(request)
        tag, messages = FRAME.unpack_from(request)[4], []
        while tag and not (messages and FRAME.unpack_from(messages[-1])[1::2] == (MESSAGE_REPLY, tag)):
            messages.append(self.lane.receive_frame())
        if tag:
            assert messages[-1][: FRAME.size] == replies[tag][: FRAME.size], request.hex()
            address = bytes.fromhex(self.recording["address"])
            if (at := replies[tag].find(address)) >= 0:
                self.changes.setdefault(address, messages[-1][at : at + len(address)])
        return b"".join(messages)

    def reset_and_resume(self):
        received, sent = self.lane.counts()
        self.lane.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.lane.connection.close()
        connection, delivered = self.claim("lane", received)
        assert delivered == sent
        self.lane.attach(connection)


def own_versions():
    return tuple(map(int, re.search(r"protocol (\d+)\.(\d+)", run([YONDER, "--version"]).stdout).groups()))


@pytest.mark.parametrize("path", RECORDINGS[:-1], ids=lambda path: path.parent.name)
def test_an_older_client_is_refused_with_the_versions_that_its_message_names(path, tmp_path):
    with Replay(path, tmp_path) as replay:
        for name in replay.recording.keys() - {"address"}:
            with dial(replay.server.address) as connection:
                connection.sendall(bytes.fromhex(replay.recording[name]["opening"]))
                assert HELLO.unpack(read_to_end(connection)) == (b"YONDER", *own_versions(), VERDICT_VERSION)


@pytest.mark.parametrize(("step", "end"), [(-1, "that server"), (1, "this machine")])
def test_a_client_says_which_end_to_upgrade(key, step, end):
    link, call = own_versions()

    def refuse(connection):
        connection.sendall(HELLO.pack(b"YONDER", link + step, call, VERDICT_VERSION))
        read_to_end(connection)

    with listener(refuse) as address:
        result = run([YONDER, "run", "--server", address, "--key", key, "true"])
    assert f"protocol {link + step}.{call} and this client speaks {link}.{call}." in result.stderr, result
    assert result.returncode != 0 and f"Upgrade Yonder on {end}" in result.stderr, result


def test_a_recorded_client_is_served(tmp_path):
    with Replay(RECORDINGS[-1], tmp_path) as replay:
        last_turns = replay.open_lane()
        recorded = replay.recording["lane"]
        messages = [bytes.fromhex(frame) for frame in recorded["received"]]
        replies = {
            FRAME.unpack_from(frame)[3]: frame for frame in messages if FRAME.unpack_from(frame)[1] == MESSAGE_REPLY
        }
        replay.call(replay.bytes(recorded["sent"][0]), replies)
        replay.reset_and_resume()
        assert TEXT in b"".join(replay.call(replay.bytes(request), replies) for request in recorded["sent"][1:])
        replay.converse(replay.control, last_turns)


def test_this_protocol_has_a_recording_whose_claims_follow_the_manual():
    recording = json.loads(RECORDINGS[-1].read_text())
    opening, reply = bytes.fromhex(recording["lane"]["opening"]), bytes.fromhex(recording["admission"]["received"][0])
    assert HELLO.unpack_from(opening)[1:3] == own_versions()
    assert opening[HELLO.size :] == sign(opening[HELLO.size :], REPLY.unpack_from(reply)[4])


def test_a_frame_beyond_the_limit_ends_its_worker_at_its_header(tmp_path):
    with Replay(RECORDINGS[-1], tmp_path) as replay:
        replay.open_lane()
        replay.lane.send(FRAME.pack((1 << 30) + 8, 0, 0, 0, 1))
        replay.server.process.expect("Message too long")
        assert wait_until(lambda: not replay.server.workers())
