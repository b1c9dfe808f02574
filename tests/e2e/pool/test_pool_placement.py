"""The policies, on servers that take the CPU device for a GPU; and many clients at once."""

import contextlib
import re
from collections import Counter

import pytest
from support import suites
from support.harness import BUILD, run, wait_until
from support.pools import HOLD, MIB, REFUSED, Network, Node, User, tenant


@pytest.fixture
def start(stack, tmp_path):
    return lambda *words, **keywords: stack.enter_context(Node(tmp_path, *words, **keywords))


def counts(user):
    return [server["devices"][0]["leases"] for server in user.status()]


def choice(user, *words):
    server, reason = re.match(r"Would use (\S+)/0: (.*)\.\n", user.do("run", "--dry-run", *words)).groups()
    return server, reason


def test_spread_evens_the_servers_out_and_pack_fills_them_in_turn(start, stack):
    nodes = [start(gpu=True) for _ in range(3)]
    user = nodes[0].admin.of(*nodes)
    with contextlib.ExitStack() as held:
        for _ in range(6):
            held.enter_context(user.holding())
        assert counts(user) == [2, 2, 2]
    for _ in range(4):
        stack.enter_context(user.holding("--policy", "pack", "--share", "30"))
    assert counts(user) == [3, 1, 0]
    assert choice(user, "--policy", "pack", "true") == (
        nodes[0].address,
        "it is the fullest with room and time to spare",
    )
    assert choice(user, "true") == (nodes[2].address, "it has the least load")


def test_local_first_goes_elsewhere_only_when_it_must(start, stack):
    network = Network(stack)
    host, prefix = network.add_machine()
    here, there = start(prefix=network.prefix), start(host=host, prefix=prefix)
    user = User(here.key, None, network.prefix, {"YONDER_POLICY": "local-first"}).of(there, here)
    with user.holding("--share", "60"):
        assert choice(user, "true") == (here.address, "it is on this machine")
        assert user.placed("--share", "60") == [there.address]
    # In a large pool it is in the first sample, under any of this machine's addresses.
    near = start(host="192.0.2.1", prefix=network.prefix)
    crowd = user.of(there, *(f"{host}:{port}" for port in range(1, 200)), near)
    assert crowd.placed("--device", "cpu") == [near.address]


def test_a_dry_run_takes_no_lease_and_runs_nothing(start):
    node = start()
    assert "ran" not in node.admin.do("run", "--dry-run", "echo", "ran") and node.admin.usage() == {}
    with node.admin.holding("--exclusive"):
        assert "Use --wait" in node.admin.refusal("--dry-run")
        assert node.admin.do("run", "--dry-run", "--wait", "true").startswith(f"Would wait for {node.address}: ")


def job(seconds=0, status=0):
    """Runs of one name predict each other, however long each takes."""
    return ["--name", "job", "sh", "-c", f'"{suites.program("steps")}" launches && sleep {seconds} && exit {status}']


def predictions(user, policy):
    rows = re.findall(r"(?m)^(\S+) .* (\S+) s +(\S+) J", user.do("run", "--dry-run", "--policy", policy, *job()))
    return {server: (float(seconds), float(joules)) for server, seconds, joules in rows}


@pytest.mark.parametrize("policy", ["spread", "pack", "local-first", "time", "energy"])
def test_the_cpu_device_is_not_chosen_for_a_program_that_is_not_known_to_run_there(start, policy):
    cpu, gpu = start(), start(gpu=True)
    user = cpu.admin.of(cpu, gpu)
    cpu.admin.do("run", "--name", "job", "true")  # it never used the device
    with user.holding("--exclusive", "--device", "gpu"):
        assert "not known to run (try it with --device cpu)" in user.refusal("--policy", policy, "--name", "job")


def test_time_learns_from_past_runs_and_shuns_a_device_on_which_the_last_one_failed(start):
    cpu, gpu = start("", "--watts", "1"), start("", "--watts", "1", gpu=True)
    user = cpu.admin.of(cpu, gpu)
    user.do("run", "--device", "cpu", *job())
    assert "nothing is on record" in choice(user, "--policy", "time", *job())[1]
    assert wait_until(lambda: not user.leases())
    on_the_cpu = user.usage()["admin"]["lease_seconds"]
    user.do("run", "--policy", "time", *job(on_the_cpu + 0.2))
    assert choice(user, "--policy", "time", *job()) == (cpu.address, "it is predicted to finish first")
    assert predictions(user, "time")[cpu.address][0] == pytest.approx(on_the_cpu, rel=0.25)
    assert choice(user, "--policy", "time", "--name", "another", "true")[0] == gpu.address
    assert user.attempt("run", "--policy", "time", *job(status=1)).returncode == 1
    assert choice(user, "--policy", "time", *job())[0] == gpu.address


def test_energy_counts_a_gpus_idle_power_unless_it_is_awake_anyway(start):
    cpu = start("", "--watts", "100", "--idle-watts", "10")
    gpu = start("", "--watts", "100000", "--idle-watts", "100000", gpu=True)
    user = cpu.admin.of(cpu, gpu)
    for kind in ("cpu", "gpu"):
        user.do("run", "--device", kind, *job())
    # A lease outlives its run until its worker has died, and counts as a rival meanwhile.
    assert wait_until(lambda: not user.leases())
    cheapest = (cpu.address, "it is predicted to take the least energy")
    assert wait_until(lambda: choice(user, "--policy", "energy", *job()) == cheapest)
    assert "J (estimate)" in user.do("run", "--dry-run", "--policy", "energy", *job())
    with gpu.admin.holding():
        assert choice(user, "--policy", "energy", *job())[0] == gpu.address


def test_a_past_run_is_not_blamed_for_its_waits_for_others(start):
    node = start(tenant("ann"), "--watts", "1", gpu=True)
    ann, busy = node.user("ann"), f'"{suites.program("steps")}" endless & read line; kill $!'
    with node.admin.start("run", suites.program("steps"), "endless") as rival:
        rival.expect("launched")
        with ann.start("run", "--name", "job", "sh", "-c", busy) as crowded:
            crowded.expect("launched")
            assert wait_until(lambda: ann.leases()[0]["gpu_seconds"] > 0.3)
            assert crowded.finish().returncode == 0
    assert wait_until(lambda: not node.admin.leases())
    row = ann.usage()["ann"]
    assert row["gpu_seconds"] < predictions(ann, "time")[node.address][0] < row["lease_seconds"] - 0.1


def test_runs_that_wait_for_several_servers_do_not_wait_for_each_other(start, stack):
    nodes = [start(), start()]
    user = nodes[0].admin.of(*nodes)
    with user.holding("--gpus", "2", "--exclusive"):
        runs = [user.of(*order) for order in (nodes, nodes[::-1]) * 2]
        runs = [stack.enter_context(each.start("run", "--gpus", "2", "--exclusive", "--wait", "true")) for each in runs]
        for each in runs:
            each.expect("in the queue")
    assert [each.finish(30).returncode for each in runs] == [0] * 4


def check_limits(status):
    for server in (server for server in status if "error" not in server):
        leases = server["leases"]
        assert sum(lease["share"] for lease in leases) == server["devices"][0]["share_reserved"] <= 100
        assert sum(lease["tenant"] == "ann" for lease in leases) <= 3
        assert sum(lease["memory"] for lease in leases if lease["tenant"] == "bob") <= 64 * MIB
        assert all(lease["memory_used"] <= lease["memory"] == 32 * MIB for lease in leases)


@pytest.mark.parametrize("down", [0, 1])
def test_24_jobs_on_3_servers_finish_within_every_limit(start, stack, down):
    network, config = Network(stack), tenant("ann", gpus=3) + tenant("bob", memory="64M")
    nodes = [start(config, host=host, prefix=prefix) for host, prefix in (network.add_machine() for _ in range(3))]
    for node in nodes[:down]:
        node.process.kill()
    admin, *users = (User(nodes[0].key_of(name), None, network.prefix).of(*nodes) for name in ("admin", "ann", "bob"))
    words = ["run", "--wait", "--share", "25", "--memory", "32M", suites.program("steps"), "uploads", "24"]
    unfinished = jobs = [stack.enter_context(users[number % 2].start(*words)) for number in range(24)]
    for each in jobs:
        each.expect("ready|in the queue", 60)
    assert wait_until(lambda: len(admin.leases()) == 4 * (3 - down)), "room is left while jobs wait"

    def advance():
        nonlocal unfinished
        check_limits(admin.status())
        for each in (each for each in unfinished if "ready" in each.stdout()):
            each.tell(3)
            each.close_input()
        unfinished = [each for each in unfinished if not each.popen.stdin.closed]
        return not unfinished

    assert wait_until(advance, 120)
    for result in (each.finish() for each in jobs):
        assert result.returncode == 0 and result.stdout.endswith("done 3\n"), result
        assert (f"skipping a server: cannot reach a server at {nodes[0].address}" in result.stderr) == bool(down)
    assert all(admin.of(node).usage() for node in nodes[down:]) and not admin.leases()


def test_100_clients_race_for_the_last_lease_and_one_wins(start, stack):
    network = Network(stack)
    host, prefix = network.add_machine()
    node = start(host=host, prefix=prefix)
    user = User(node.key, node.address, network.prefix)
    stack.enter_context(user.holding("--share", "75"))
    gated = User(user.key, user.servers, [*user.prefix, "sh", "-c", 'read go && exec "$@"', "sh"])
    clients = [stack.enter_context(gated.start("run", "--share", "25", *HOLD)) for _ in range(100)]
    for client in clients:
        client.tell("go")
    assert wait_until(lambda: all(client.popen.poll() is not None or client.stdout() for client in clients), 120)
    assert len(user.leases()) == 2
    results = [client.finish() for client in clients]
    assert Counter((result.returncode, result.stdout) for result in results) == {(0, "held\n"): 1, (REFUSED, ""): 99}
    assert all("a share of 0 free" in result.stderr for result in results if result.returncode)


def test_time_and_energy_beat_both_fixed_choices_in_the_simulated_mix():
    rows = [line.split() for line in run([BUILD / "bench/job_mix", "30"]).stdout.splitlines()[2:]]
    seconds, joules = ({row[1]: float(row[column]) for row in rows} for column in (4, 5))
    assert (min(seconds, key=seconds.get), min(joules, key=joules.get), len(rows)) == ("time", "energy", 4)
    assert seconds["energy"] < 1.5 * seconds["time"]
