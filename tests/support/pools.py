"""Pools for the tests: servers with tenants, the commands that use them, and private networks to put them in."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from support.harness import (
    YONDER,
    Process,
    Server,
    cpu_driver_environment,
    keygen,
    run,
    sanitizer_environment,
    scratch_folder,
    wait_until,
)

MIB = 1 << 20
REFUSED = 125
HOLD = ["sh", "-c", "echo held; read line || true"]


@dataclass(frozen=True)
class User:
    """Somebody with a key and a list of servers, either of which may be None."""

    key: Path | None
    servers: str | None
    prefix: list = field(default_factory=list)
    env: dict = field(default_factory=dict)

    def of(self, *nodes):
        return replace(self, servers=",".join(getattr(node, "address", node) for node in nodes))

    def start(self, *words, **env):
        settings = {"YONDER_KEY": self.key, "YONDER_SERVERS": self.servers, **self.env, **env}
        env = {name: str(value) for name, value in settings.items() if value is not None}
        return Process([*self.prefix, YONDER, *words], {**sanitizer_environment(), **env})

    def attempt(self, *words, **env):
        with self.start(*words, **env) as process:
            return process.finish()

    def do(self, *words, **env):
        result = self.attempt(*words, **env)
        assert result.returncode == 0, result
        return result.stdout

    def refusal(self, *flags):
        result = self.attempt("run", *flags, "echo", "ran")
        assert (result.returncode, result.stdout) == (REFUSED, ""), result
        return result.stderr

    @contextlib.contextmanager
    def holding(self, *flags):
        with self.start("run", *flags, *HOLD) as process:
            process.expect("held")
            yield process
            process.finish()

    @contextlib.contextmanager
    def queueing(self, position, *flags):
        with self.start("run", "--wait", *flags, *HOLD) as process:
            process.expect(f"number {position} in the queue")
            yield process

    def placed(self, *flags, **env):
        """The servers on which a run gets its leases."""
        return re.findall(r"@([^,\s]+)", self.do("run", *flags, "printenv", "YONDER_LEASE", **env))

    def status(self):
        return json.loads(self.do("status", "--json"))["servers"]

    def leases(self):
        return [lease for server in self.status() for lease in server.get("leases", [])]

    def usage(self, *flags):
        return {row["tenant"]: row for row in json.loads(self.do("usage", "--by", "total", "--json", *flags))["rows"]}


class Node(Server):
    """A server with a configuration. With `gpu`, it takes the CPU device for a GPU, as its clients then do."""

    def __init__(self, folder, config="", *flags, gpu=False, env=None, **keywords):
        self.folder = folder
        self.config = scratch_folder() / "yonder.conf"
        self.configure(config)
        flags = ["--config", self.config, "--warm", "0", "--device", "gpu" if gpu else "cpu", *flags]
        env = {"XDG_STATE_HOME": str(self.config.parent), **(cpu_driver_environment() if gpu else {}), **(env or {})}
        super().__init__(self.key_of("admin"), *flags, env=env, **keywords)
        self.admin = self.user("admin")

    def __exit__(self, *_):
        super().__exit__()
        assert not re.search("Sanitizer|runtime error", self.process.stderr()), self.process.stderr()

    def key_of(self, name):
        """The tenant is the name up to its first dot."""
        path = self.folder / f"{name}.key"
        return path if path.exists() else keygen(path)

    def user(self, name):
        return User(self.key_of(name), self.address)

    def configure(self, config):
        """Makes the keys that the text names, as "key = NAME"."""
        self.config.write_text(re.sub(r"(?m)^key = (\S+)$", lambda name: f"key = {self.key_of(name[1])}", config))

    def reload(self, config):
        """Reloads the configuration, and returns the line that the server logs about it."""
        self.configure(config)
        before = len(self.process.stderr())
        self.process.popen.send_signal(signal.SIGHUP)
        assert wait_until(lambda: re.search("reloaded|stays as it was", self.process.stderr()[before:]))
        return self.process.stderr()[before:]

    def metrics_text(self, page="metrics"):
        url = self.process.expect(r"metrics are at (\S+)metrics")[1] + page
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as answer:
            return answer.read().decode()

    def metrics(self):
        samples = (line.rpartition(" ") for line in self.metrics_text().splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}


class RestartablePort(contextlib.ExitStack):
    """A fixed port and state folder, so that a test can stop a server and start its successor there."""

    def __init__(self, folder, key):
        super().__init__()
        # A bound socket that does not listen keeps other tests off the port. The server can still bind it.
        reservation = self.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        self.folder, self.state = folder, folder / f"state-{port}"
        self.user = User(key, f"127.0.0.1:{port}")

    def command(self, key=None):
        options = ["--device", "cpu", "--warm", "0", "--ledger", self.folder / "ledger.db"]
        return [YONDER, "serve", "--listen", self.user.servers, "--key", key or self.user.key, *options]

    def start(self, *flags, key=None):
        self.server = self.enter_context(Process([*self.command(key), *flags]))
        self.callback(self.stop, signal.SIGINT, self.server)
        self.server.expect("serving")
        return self.server.stderr()

    def stop(self, number, server=None):
        server = server or self.server
        server.popen.send_signal(number)
        return server.finish(20)

    def workers(self):
        return [json.loads(path.read_text())["pid"] for path in self.state.glob("worker-*")]

    def is_clear(self):
        return os.listdir(self.state) == ["server"]


def tenant(name, **settings):
    lines = (f"{setting.replace('_', '-')} = {value}\n" for setting, value in {"key": name, **settings}.items())
    return f"[tenant {name}]\n{''.join(lines)}"


def shell(prefix, script):
    result = run([*prefix, "sh", "-ec", script])
    assert result.returncode == 0, result


class Network:
    """A machine with a network and mounts of its own, from which nothing outside can be reached. `prefix` enters it."""

    def __init__(self, stack):
        if subprocess.run(["unshare", "-rnm", "true"], capture_output=True).returncode != 0:
            pytest.skip("user namespaces are not permitted here")
        self.stack = stack
        self.neighbours = 0
        self.prefix = self._make(["unshare", "-rnm"])

    def _make(self, unshare):
        holder = self.stack.enter_context(Process([*unshare, *HOLD]))
        holder.expect("held")
        prefix = ["nsenter", "--preserve-credentials", "-U", "-n", "-m", "-t", str(holder.popen.pid)]
        shell(prefix, "ip link set lo up")
        return prefix

    def add_machine(self):
        """Connects a second namespace to this one. Returns its address, and the command prefix that enters it."""
        prefix = self._make([*self.prefix, "unshare", "-n"])
        wire, near, far = f"wire{self.neighbours}", *(f"192.0.2.{4 * self.neighbours + end}" for end in (1, 2))
        self.neighbours += 1
        shell(self.prefix, f"ip link add {wire} type veth peer name {wire} netns {prefix[-1]}")
        for end, address in ((self.prefix, near), (prefix, far)):
            shell(end, f"ip address add {address}/30 dev {wire}; ip link set {wire} up")
        return far, prefix

    def set_hosts(self, text):
        hosts = scratch_folder() / "hosts"
        hosts.write_text(text)
        subprocess.run([*self.prefix, "mount", "--bind", hosts, "/etc/hosts"], check=True)
