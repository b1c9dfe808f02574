"""The newest PyTorch's NCCL sets up its transports on the CPU device. Its kernels need a GPU, so no collective runs."""

import re
import sys

from latest.test_latest import python_with, tools  # noqa: F401
from support import nccl_ranks
from support.harness import Server

# The second makes NCCL connect as it starts, and not at the first collective.
SETTINGS = {"NCCL_DEBUG": "INFO", "NCCL_RUNTIME_CONNECT": "0", "NCCL_SOCKET_IFNAME": "lo"}


def test_two_ranks_connect(stack, key, tmp_path):
    (library,) = python_with("torch").parents[1].glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2")
    server = stack.enter_context(Server(key, "--device", "cpu"))
    command = [sys.executable, nccl_ranks.__file__, library, tmp_path, "2"]
    ranks = [stack.enter_context(server.start([*command, n], {**SETTINGS, "NCCL_HOSTID": n})) for n in "01"]
    for rank in ranks:
        result = rank.finish(120)
        assert result.returncode == 0 and re.search(r"via NET/", result.stdout), result
