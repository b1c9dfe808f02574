"""Starts torch_ranks.py as two ranks, on the local GPU or through Yonder, and reads what they print."""

import contextlib
import copy
import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support.harness import Result, Server, output_folder
from support.routes import Route, remote_route


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def across(servers: Sequence[Server], transport: str = "tcp") -> Route:
    """`yonder run --gpus 2`, which must take a device from each of these."""
    both = copy.copy(servers[0])
    both.address = ",".join(each.address for each in servers)
    return remote_route(both, transport, ["--gpus", "2"])


class Ranks:
    def __init__(self, stack: contextlib.ExitStack, route: Route, *arguments: str) -> None:
        self._logs = output_folder(f"nccl-{route.name}")
        env = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(self._logs / "%p.log")}
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
        command = [sys.executable, *launcher, str(Path(__file__).with_name("torch_ranks.py")), *arguments]
        self.process = stack.enter_context(route.start(command, env, "torchrun"))
        stack.callback(self._stop)

    def _stop(self) -> None:
        """The ranks have sessions of their own, so only torchrun can end them."""
        if self.process.popen.poll() is None:
            self.process.popen.terminate()
            self.process.finish(35)

    def finish(self, timeout: float) -> Result:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.popen.wait(timeout)
        self._stop()
        return self.process.finish()

    def results(self) -> dict[tuple[str, int], Any]:
        """By part and rank."""
        lines = [json.loads(line) for line in self.process.stdout().splitlines() if line.startswith('{"part"')]
        return {(line["part"], line["rank"]): line["result"] for line in lines}

    def log(self) -> str:
        """NCCL's own."""
        return "".join(path.read_text(errors="replace") for path in sorted(self._logs.iterdir()))
