"""Copies that go from server to server, and what happens when they cannot. test_several_servers.py has their order."""

import contextlib
import re
import select
import socket
import struct
import threading
import time
from pathlib import Path

import pytest
from support import between, moving
from support.cutter import Cutter
from support.harness import keygen, wait_until
from support.pools import User

RELAYED = "pass through this machine"
HELLO_SIZE, CLAIM_INDEX_AT, DIRECT_INDEX = 12, 20, 34  # see docs/protocol.md
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, INODE_AT = 4, 20, 1, 84  # see linux/inet_diag.h


def start(stack, servers, ways=None, **env):
    return between.start(stack, servers[0], [each.address for each in ways or servers], **env)


def opening(connection):
    """What its first bytes ask for: "admission", a "direct" lane, or a "lane" of the client's."""
    hello = connection.recv(HELLO_SIZE, socket.MSG_PEEK | socket.MSG_WAITALL)
    if not hello.endswith(b"\2\0"):
        return "admission"
    claim = connection.recv(HELLO_SIZE + CLAIM_INDEX_AT + 1, socket.MSG_PEEK | socket.MSG_WAITALL)
    return "direct" if claim[-1] == DIRECT_INDEX else "lane"


def far_inode(connection):
    """Asks sock_diag(7) for one socket. On a busy machine, /proc/net/tcp takes longer to read than a server waits."""
    (host, far_port), (_, near_port) = connection.getpeername(), connection.getsockname()
    address = socket.inet_aton(host)
    request = struct.pack("BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)  # in any state
    request += struct.pack("!HH16s16s4xq", far_port, near_port, address, address, -1)  # with any cookie
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST) + request)
        return struct.unpack_from("I", kernel.recv(4096), INODE_AT)[0]


def comes_from(connection, server):
    far_end = f"socket:[{far_inode(connection)}]"
    for descriptor in Path(f"/proc/{server.process.popen.pid}").glob("fd/*"):
        with contextlib.suppress(FileNotFoundError):
            if str(descriptor.readlink()) == far_end:
                return True
    return False


class Firewall(Cutter):
    """A way to a server that is closed to the server `blocked`, or that leads that one along `detour`."""

    def __init__(self, server, blocked, detour=None):
        self.blocked, self.detour = blocked, detour
        self.refused = 0
        super().__init__(server.address)

    def _relay(self, near):
        with near, contextlib.suppress(OSError):
            kind = opening(near) if self.blocked else "lane"
            if kind == "lane" or (kind == "admission" and not comes_from(near, self.blocked)):
                super()._relay(near)
                return
            self.refused += 1
            if self.detour:
                self.detour._relay(near)


def firewalls(stack, servers, closed, detour=None):
    """`closed` says of each server whether the other is kept from it."""
    return [
        stack.enter_context(Firewall(server, other if is_closed else None, detour))
        for server, other, is_closed in zip(servers, reversed(servers), closed, strict=True)
    ]


def test_the_client_carries_under_a_hundredth_of_the_payload(stack, servers):
    job = start(stack, servers)
    assert between.share_through_client(job, 40, 2) < 0.01
    result = job.finish()
    assert (result.stats["shortcuts"]["direct"], result.stderr) == (2, "")


def test_the_shortcut_can_be_turned_off(stack, servers):
    job = start(stack, servers, YONDER_DISABLE="direct")
    assert between.share_through_client(job, 2, 1) > 2
    assert job.finish().stats["shortcuts"]["direct"] == 0


def test_servers_that_cannot_reach_each_other_are_tried_once(stack, servers):
    ways = firewalls(stack, servers, [True, True])
    job = start(stack, servers, ways)
    assert between.share_through_client(job, 1, 4) > 2
    (line,) = job.finish().stderr.splitlines()
    assert f"copies between {ways[0].address} and {ways[1].address} {RELAYED}" in line
    assert [way.refused for way in ways] == [1, 1]


@pytest.mark.parametrize(
    ("has_key", "connections", "problem"),
    [(False, 1, "refuses this program's key"), (True, 2, "does not know this program")],
)
def test_a_name_that_leads_to_another_server_joins_nothing(
    stack, servers, key, tmp_path, has_key, connections, problem
):
    """A server that has not proven the key gets no claim."""
    stranger = stack.enter_context(
        Cutter(between.new_server(stack, key if has_key else keygen(tmp_path / key.name)).address)
    )
    ways = firewalls(stack, servers, [True, True], stranger)
    job = start(stack, servers, ways)
    job.ask("copy 1 2")
    (line,) = job.finish().stderr.splitlines()
    assert RELAYED in line and problem in line
    assert [way.refused for way in ways] == [connections] * 2


def test_it_is_enough_that_one_reaches_the_other(stack, servers):
    job = start(stack, servers, firewalls(stack, servers, [False, True]))
    assert between.share_through_client(job, 4, 2) < 0.01
    assert job.finish().stderr == ""


@pytest.mark.parametrize(
    ("closed", "finding"),
    [
        ([False, False], r"ok +peers +2 servers reach each other"),
        ([False, True], r"warning +peers +{0} cannot reach {1}, .* Copies go directly"),
        ([True, True], r"warning +peers +{0} and {1} cannot reach each other, so copies .* pass through the client"),
    ],
)
def test_the_doctor_names_them(stack, servers, key, closed, finding):
    names = [way.address for way in firewalls(stack, servers, closed)]
    (line,) = re.findall(r"^\w+ +peers .*", User(key, ",".join(names)).do("doctor"), re.MULTILINE)
    assert re.match(finding.format(*names), line)


def test_copies_outlast_their_lanes(stack, servers):
    """The first break is mended with new lanes. After the second, later copies pass through the client."""
    ways = [stack.enter_context(Cutter(server.address)) for server in servers]
    job = start(stack, servers, ways, YONDER_LOG="info")
    job.ask("flow 1")

    def cut():
        for way in ways:
            way.cut()

    cut()
    assert wait_until(lambda: job.process.stderr().count("joined the workers") == 2, 30), job.process.stderr()
    cut()
    job.process.expect("broken twice")
    job.ask("stop")
    assert job.finish().stderr.count(RELAYED) == 1


class Staller(Cutter):
    """Stops passing bytes on each direct lane once that has carried a part of a block."""

    def __init__(self, server):
        self.stalled = threading.Event()
        super().__init__(server.address)

    def _pump(self, pair):
        if opening(pair[0]) != "direct":
            super()._pump(pair)
            return
        left = between.MIB // 8
        while pair in self._pairs:
            for end in select.select(pair if left > 0 else [], [], [], 0.01)[0]:
                chunk = end.recv(1 << 16)
                if not chunk:
                    return
                pair[end is pair[0]].sendall(chunk)
                left -= len(chunk)
            if left <= 0:
                self.stalled.set()
        raise ConnectionResetError


def start_stuck_copy(stack, servers, mebibytes, **env):
    way = stack.enter_context(Staller(servers[1]))
    job = start(stack, servers, [servers[0], way], **env)
    job.process.tell(f"copy {mebibytes} 1")
    assert way.stalled.wait(30)
    return job, way


def test_a_copy_whose_lanes_break_midway_ends_through_the_client(stack, servers):
    job, way = start_stuck_copy(stack, servers, 36)
    way.cut()
    job.answer()
    stats = job.finish().stats
    assert stats["shortcuts"]["direct"] == 1 and stats["bytes_received"] > 30 * between.MIB


@pytest.mark.parametrize("victim", [0, 1])
def test_a_server_that_is_killed_midway_gives_an_error(stack, key, servers, victim):
    doomed = between.new_server(stack, key)
    pair = [doomed, servers[1]] if victim == 0 else [servers[0], doomed]
    job, _ = start_stuck_copy(stack, pair, 1, YONDER_GRACE="3")
    moving.kill(doomed)
    result = job.process.finish(30)
    assert result.returncode == 1 and "cudaErrorDevicesUnavailable" in result.stdout, result
    assert wait_until(lambda: not pair[1 - victim].workers())


def test_either_lease_moves_while_copies_flow(stack, key):
    pair = [between.new_server(stack, key), between.new_server(stack, key)]
    job = start(stack, pair, YONDER_LOG="info")
    job.ask("flow 2")
    for index in (0, 1):
        target = between.new_server(stack, key)
        assert moving.move(pair[index], target)["state"] == "moved"
        moving.kill(pair[index])
        pair[index] = target
        job.process.expect(rf"joined the workers on .*{target.address}\b")
    job.ask("stop")
    assert RELAYED not in job.finish().stderr


class Lingerer(Cutter):
    """Passes on no close until it is cut, so that a worker whose lease has moved lives on."""

    def __init__(self, server):
        self.direct_bytes = 0  # towards the server
        super().__init__(server.address)

    def _pump(self, pair):
        is_direct, talking = opening(pair[0]) == "direct", set(pair)
        while pair in self._pairs:
            for end in select.select(talking, [], [], 0.01)[0]:
                with contextlib.suppress(ConnectionError):
                    talking.remove(end)
                    chunk = end.recv(1 << 16)
                    if chunk:
                        pair[end is pair[0]].sendall(chunk)
                        talking.add(end)
                    if is_direct and end is pair[0]:
                        self.direct_bytes += len(chunk)
        raise ConnectionResetError


def test_a_worker_that_was_replaced_confirms_no_block_for_its_successor(stack, key, servers):
    old, new = between.new_server(stack, key), between.new_server(stack, key)
    way = stack.enter_context(Lingerer(old))
    job = start(stack, [servers[0], way], YONDER_LOG="info")
    job.ask("copy 1 2")
    stack.enter_context(User(key, old.address).start("move", "1", "--to", new.address))
    job.process.expect("moved from")
    before = way.direct_bytes
    job.process.tell("copy 36 8")
    assert wait_until(lambda: way.direct_bytes > before + between.MIB // 8, 30)
    time.sleep(0.5)  # for a wrong confirmation to get back, after which the copy would never end
    way.cut()
    job.answer()


def test_the_journal_does_not_grow_with_copies_or_joins(stack, key, servers):
    first, second = between.new_server(stack, key), between.new_server(stack, key)
    job = start(stack, [first, servers[1]])
    job.ask("copy 1 4")
    short = moving.move(first, second)["bytes"]
    job.ask("copy 1 12")
    assert moving.move(second, first)["bytes"] == short
    assert between.share_through_client(job, 8, 2) < 0.02
