"""The newest PyTorch's NCCL sets up its transports on the CPU device. Its kernels need a GPU, so no collective runs."""

import copy
import functools
import re
import sys

import pytest
from e2e.pool.test_slurm import shared_cluster  # noqa: F401
from latest.test_latest import python_with, tools  # noqa: F401
from support import nccl_ranks, network, swapping, twins
from support.container import install, under_cdi
from support.harness import YONDER, Process, Server, run, scratch_folder, wait_until

# The second makes NCCL connect as it starts, and not at the first collective, whatever its other settings.
SETTINGS = {"NCCL_DEBUG": "INFO", "NCCL_RUNTIME_CONNECT": "0", "NCCL_SOCKET_IFNAME": "lo", "YONDER_TRANSPORT": "tcp"}
# Runs a command whose /proc does not say which namespace its process id is of, so that two nodes' look the same.
SAME_PID_NAMESPACE = ["sh", "-ec", 'mount -n -t tmpfs none /proc/$$/ns; exec "$@"', "sh"]

TORCH_RANK = """
import os, torch, torch.distributed as dist
dist.init_process_group("nccl", device_id=torch.device("cuda", int(os.environ["LOCAL_RANK"])))
dist.destroy_process_group()
"""


@functools.cache
def library():
    (path,) = python_with("torch").parents[1].glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2")
    return path


def ranks_command(size):
    return [sys.executable, nccl_ranks.__file__, library(), scratch_folder(), str(size)]


def using(server, *devices):
    chosen = copy.copy(server)
    chosen.address = ",".join(devices)
    return chosen


def log_of(*processes):
    """A rank waits for ever for one that has failed."""

    def statuses():
        return [process.popen.poll() for process in processes]

    wait_until(lambda: None not in statuses() or any(statuses()), 180)
    results = [process.finish(1) for process in processes]
    assert all(result.returncode == 0 for result in results), "\n".join(map(str, results))
    assert not any("NCCL" in line for result in results for line in re.findall("yonder:.*", result.stderr))
    return "".join(result.stdout for result in results)


@pytest.fixture
def serve(stack, key):
    return lambda **more: stack.enter_context(twins.server(key, "cpu", TWINS_LOAD_NOTHING="1", **more))


@pytest.fixture
def start(stack):
    """Starts a run on devices that are given as SERVER/NUMBER."""

    def start(server, devices, command, prefix=(), **env):
        return stack.enter_context(using(server, *devices).start(command, {**SETTINGS, **env}, prefix))

    return start


@pytest.fixture
def separate_runs(start):
    """Starts a run of one rank for each device, and returns their logs."""

    def separate_runs(server, devices, prefixes=((), ()), inside=(), **env):
        command = ranks_command(len(devices))
        runs = enumerate(zip(devices, prefixes, strict=True))
        return log_of(*[start(server, [d], [*inside, *command, str(n)], prefix, **env) for n, (d, prefix) in runs])

    return separate_runs


def both(server):
    return [f"{server.address}/{number}" for number in range(2)]


def first_of(*servers):
    return [f"{server.address}/0" for server in servers]


def test_two_servers_of_the_cpu_device_use_the_network(stack, key, separate_runs):
    """Their devices have one bus id and one UUID."""
    servers = [stack.enter_context(Server(key, "--device", "cpu")) for _ in range(2)]
    assert twins.transports(separate_runs(servers[0], first_of(*servers))) == {"0-1 NET"}


@pytest.mark.parametrize(
    ("env", "name"),
    [({}, "Yonder"), ({"NCCL_ALLOC_P2P_NET_LL_BUFFERS": "1"}, "Yonder"), ({"YONDER_DISABLE": "direct"}, "Socket")],
    ids=["defaults", "another layout", "turned off"],
)
def test_the_network_between_servers_is_the_plug_in(serve, separate_runs, env, name):
    servers = serve(), serve()
    assert {*re.findall(r"via NET/(\w+)", separate_runs(servers[0], first_of(*servers), **env))} == {name}


@pytest.mark.parametrize(("count", "transport"), [(1, "P2P"), (2, "NET")], ids=["one server", "two servers"])
def test_torchrun(serve, start, count, transport):
    servers = [serve() for _ in range(count)]
    torchrun = [python_with("torch"), "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=gpu", "--no-python", python_with("torch"), "-c", TORCH_RANK]
    job = start(servers[0], both(servers[0]) if count == 1 else first_of(*servers), command)
    assert twins.transports(log_of(job)) == {f"0-1 {transport}"}


def test_one_process_with_devices_on_two_servers(serve, start):
    """NCCL refuses one UUID twice in a process."""
    servers = serve(), serve()
    job = start(servers[0], [both(servers[0])[0], both(servers[1])[1]], [*ranks_command(2), "0", "1"])
    assert twins.transports(log_of(job)) == {"0-1 NET"}


def test_four_ranks_of_one_run_on_two_servers(serve, start):
    servers = serve(), serve()
    each = ["sh", "-c", 'for rank in 0 1 2; do "$@" $rank & done; "$@" 3; wait', "sh", *ranks_command(4)]
    log = log_of(start(servers[0], [*both(servers[0]), *both(servers[1])], each))
    found = twins.transports(log)
    assert {each for each in found if "NET" not in each} == {"0-1 P2P", "2-3 P2P"}
    assert log.count("finished") == 4 and not {"0-1 NET", "2-3 NET"} & found


def test_separate_runs_on_one_server(serve, separate_runs):
    server = serve()
    assert twins.transports(separate_runs(server, both(server))) == {"0-1 P2P"}


def test_separate_runs_that_were_given_one_gpu(serve, separate_runs):
    server = serve()
    assert twins.transports(separate_runs(server, first_of(server, server))) == {"0-1 NET"}


def test_a_lease_without_nccl_parts_no_ranks(serve, start, separate_runs):
    server = serve()
    holder = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0), 'held', flush=True); input()"
    start(server, first_of(server), [sys.executable, "-c", holder]).expect("0 held")
    assert twins.transports(separate_runs(server, both(server))) == {"0-1 P2P"}


def test_gpus_that_are_no_peers_use_the_network(serve, separate_runs):
    server = serve(TWINS_APART="1")
    assert twins.transports(separate_runs(server, both(server))) == {"0-1 NET"}


def test_an_nvlink_between_gpus_is_not_taken_for_a_switch(serve, separate_runs):
    server = serve(TWINS_BRIDGED="1")
    log = separate_runs(server, both(server), NCCL_DEBUG_SUBSYS="INIT,GRAPH,P2P")
    assert re.search(r"NVL\[[\d.]+\] - (GPU|DEV)/", log) and "NVS/" not in log
    assert twins.transports(log) == {"0-1 P2P"}


def test_ranks_that_take_their_own_leases(serve, stack):
    server = serve()
    command, env = ranks_command(2), {**server.client_environment(), **SETTINGS}
    ranks = [stack.enter_context(Process([*command, str(rank)], env)) for rank in range(2)]
    assert twins.transports(log_of(*ranks)) == {"0-1 P2P"}


@pytest.mark.parametrize(
    ("env", "transport"),
    [
        ({}, "P2P"),
        ({"NCCL_CUMEM_ENABLE": "1"}, "NET"),
    ],
    ids=["defaults", "descriptors"],
)
def test_runs_on_two_nodes(serve, stack, separate_runs, env, transport):
    """The two ranks have one process id."""
    wire = stack.enter_context(network.two_namespaces())
    assert wait_until(lambda: all("state UP" in run([*end, "ip", "link"]).stdout for end in (wire.node, wire.client)))
    server = serve(host=network.NODE, prefix=wire.node)
    nodes = [*wire.node, *twins.node("one")], [*wire.client, *twins.node("two")]
    log = separate_runs(server, both(server), nodes, SAME_PID_NAMESPACE, NCCL_SOCKET_IFNAME="wire", **env)
    assert twins.transports(log) == {f"0-1 {transport}"}
    assert len({*re.findall(r"^(?:one|two):(\d+):", log, re.MULTILINE)}) == 1


def test_mpirun_inside_a_run_and_around_runs(serve, start):
    server = serve()
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    assert twins.transports(log_of(start(server, both(server), [*mpirun, *ranks_command(2)]))) == {"0-1 P2P"}
    each = [YONDER, "run", "--server", server.address, "--key", server.key, "--exclusive", "--wait", "--"]
    with Process([*mpirun, *each, *ranks_command(2)], SETTINGS) as job:
        assert twins.transports(log_of(job)) == {"0-1 P2P"}


def test_srun(shared_cluster):  # noqa: F811
    """The cluster has two servers of the CPU device."""
    with shared_cluster.start("srun", "-n2", "--yonder-gpus=2", *ranks_command(2), **SETTINGS) as job:
        assert twins.transports(log_of(job)) == {"0-1 NET"}


def test_a_container_gets_the_same(serve, tmp_path):
    server = serve()
    each = ["sh", "-c", '"$@" 0 & "$@" 1; wait', "sh", *ranks_command(2)]
    with Process([*under_cdi(install(tmp_path), server), *each], SETTINGS) as job:
        assert twins.transports(log_of(job)) == {"0-1 P2P"}


@pytest.mark.parametrize("size", [1, 2])
def test_the_server_learns_of_a_rank_that_is_not_alone(serve, start, size):
    server, command = serve(), ["sh", "-c", '"$@"; read line', "sh", *ranks_command(size)]
    for job in [start(server, [device], [*command, str(n)]) for n, device in enumerate(both(server)[:size])]:
        job.expect("finished", 120)
    refusal = swapping.command(server, "suspend", "1").stderr
    assert ("whose NCCL has other ranks" in refusal) == (size > 1), refusal


def test_the_users_settings_win(serve, separate_runs, tmp_path):
    server, conf = serve(), tmp_path / "nccl.conf"
    assert " via P2P/CUMEM" in separate_runs(server, both(server), NCCL_CUMEM_ENABLE="1")
    conf.write_text("NCCL_P2P_LEVEL=LOC\n")
    assert twins.transports(separate_runs(server, both(server), NCCL_CONF_FILE=str(conf))) == {"0-1 NET"}


def test_nccl_that_is_left_alone_shares_memory_on_the_host(serve, separate_runs):
    server = serve()
    log = separate_runs(server, both(server), YONDER_KEEP_NCCL="1")
    assert twins.transports(log) == {"0-1 SHM"} and "falling back" not in log and "NCCL_HOSTID" not in log
