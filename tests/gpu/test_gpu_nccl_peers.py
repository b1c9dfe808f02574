"""NCCL between two devices of one server, which are twins: the one card, under two bus ids."""

import copy
import importlib.util
import sys
from pathlib import Path

import pytest
from support import gpu, nccl_ranks, twins
from support.harness import run, wait_until

pytestmark = pytest.mark.crowding

SETTINGS = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", "YONDER_TRANSPORT": "tcp"}
STEPS, BYTES = 9, 16 << 20
PATIENCE_S = 40

TORCH_RANK = f"""
import ctypes, os, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl", device_id=torch.device("cuda", torch.cuda.current_device()))
driver, values = ctypes.CDLL("libcuda.so.1"), torch.empty({BYTES // 4}, device="cuda")
for step in range(1, {STEPS} + 1):
    if step == 2:
        driver.cuProfilerStart()
    dist.all_reduce(values.fill_((dist.get_rank() + 1) * step))
    assert (values == 3 * step).all().item(), step
driver.cuProfilerStop()
dist.destroy_process_group()
"""


@pytest.fixture
def start(stack, key):
    """Starts a run on a bare node, with the devices of those numbers."""
    server = stack.enter_context(twins.server(key, "gpu"))

    def start(numbers, command, node=()):
        chosen = copy.copy(server)
        chosen.address = ",".join(f"{server.address}/{number}" for number in numbers)
        return stack.enter_context(chosen.start(command, SETTINGS, [*node, *gpu.hiding_prefix()], "ranks"))

    return start


@pytest.fixture
def rank_command(tmp_path):
    """With PyTorch's NCCL, or else the system's. The rank comes last."""
    packaged = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nccl")
    library = Path(packaged.submodule_search_locations[0], "lib/libnccl.so.2") if packaged else "libnccl.so.2"
    return [sys.executable, nccl_ranks.__file__, f"--steps={STEPS}", f"--bytes={BYTES}", library, tmp_path, "2"]


def check(*runs):
    """The ranks check their own sums. The statistics cover all steps but the first."""

    def statuses():
        return [each.popen.poll() for each in runs]

    wait_until(lambda: None not in statuses() or any(statuses()), PATIENCE_S)
    results = [each.finish(1) for each in runs]
    assert all(result.returncode == 0 for result in results), "\n".join(map(str, results))
    assert twins.transports(*(result.stdout for result in results)) == {"0-1 P2P"}
    carried = sum(result.stats["bytes_sent"] + result.stats["bytes_received"] for result in results)
    print(f"the clients' links carried {carried} bytes for a payload of {(STEPS - 1) * BYTES}")
    assert 0 < carried < 0.01 * (STEPS - 1) * BYTES


def test_two_ranks_of_one_run(start, rank_command):
    both = '"$@" 0 & first=$!; "$@" 1 && wait $first'
    check(start([0, 1], ["sh", "-c", both, "sh", *rank_command]))


def test_two_ranks_on_two_nodes(start, rank_command):
    if (probe := run([*twins.node("probe"), "true"])).returncode != 0:
        pytest.skip(f"cannot make namespaces: {probe.stderr}")
    check(*[start([rank], [*rank_command, str(rank)], twins.node(f"node{rank}")) for rank in range(2)])


def test_torchrun_on_one_server(start):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    check(start([0, 1], [*torchrun, "--nproc-per-node=2", "--no-python", sys.executable, "-c", TORCH_RANK]))
