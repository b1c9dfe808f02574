"""Two network namespaces with a wire between them, which nftables can break."""

import contextlib
import re
import shutil
import subprocess
import time

import pytest

from support import suites
from support.harness import Process, Server, wait_until

NODE, CLIENT = "192.0.2.1", "192.0.2.2"


def enter(holder):
    return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(holder.popen.pid)]


class Network:
    """`node` and `client` go before a command to run it at that end."""

    def __init__(self, node, client):
        self.node, self.client = node, client

    def filter(self, rule=""):
        """Applies the rule to what arrives at either end, in place of the last."""
        rules = f"flush ruleset\ntable ip faults {{ chain in {{ type filter hook input priority 0;\n{rule}\n}}\n}}\n"
        for end in (self.node, self.client):
            subprocess.run([*end, "nft", "-f", "-"], input=rules, text=True, check=True)

    def reset_one_packet_in(self, count):
        self.filter(f"tcp flags & (syn | rst) == 0 numgen random mod {count} == 0 counter reject with tcp reset")

    def resets(self):
        listings = (subprocess.check_output([*end, "nft", "list", "ruleset"]) for end in (self.node, self.client))
        return sum(int(re.search(rb"packets (\d+)", listing)[1]) for listing in listings)

    def partition(self):
        self.filter("ip protocol tcp drop")


@contextlib.contextmanager
def two_namespaces():
    if not shutil.which("nft") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs nftables, and permission to make user namespaces")
    hold = ["sh", "-c", "echo held; read line"]
    with Process(["unshare", "-rn", *hold]) as node:
        node.expect("held")
        with Process([*enter(node), "unshare", "-n", *hold]) as client:
            client.expect("held")
            pair = f"ip link add wire type veth peer name wire netns {client.popen.pid}"
            subprocess.run([*enter(node), *pair.split()], check=True)
            for holder, address in ((node, NODE), (client, CLIENT)):
                setup = f"ip address add {address}/24 dev wire && ip link set wire up && ip link set lo up"
                subprocess.run([*enter(holder), "sh", "-c", setup], check=True)
            yield Network(enter(node), enter(client))


def survive(key, flags, resets, partition_seconds):
    """Runs programs that check themselves against a model, through that many resets and then a partition."""

    def teams():
        assert program.popen.poll() is None, program.finish()
        return program.stdout().count("ok team")

    def resumptions():
        teams()
        return program.stderr().count("resumed lane")

    def go_on():
        """Waits until so many more random programs have ended that one of them began after this call."""
        ended = teams()
        assert wait_until(lambda: teams() >= ended + 6, 120), program.finish(0)

    with two_namespaces() as network, Server(key, "--device", "cpu", *flags, host=NODE, prefix=network.node) as server:
        command = [suites.program("random"), "1", "1000000", "40"]
        with server.start(command, {"YONDER_LOG": "info"}, network.client, flags=flags) as program:
            program.expect("ok team", 120)
            network.reset_one_packet_in(100)
            assert wait_until(lambda: resumptions() >= resets and network.resets() >= resets, 600), program.finish(0)
            program.expect("resumed lane [2-9] ", 600)  # one that carries large copies
            counted = network.resets()
            network.partition()
            time.sleep(partition_seconds)
            network.filter()
            go_on()
            assert "FAIL" not in program.stdout() + program.stderr()
            print(f"{counted} resets, {resumptions()} lanes resumed, {teams()} programs right")
        assert wait_until(lambda: len(server.workers()) <= 1, 20)
