"""`yonder plan --swap`: admission and turns against cases worked by hand, and against the rules on seeded jobs."""

import random
import xml.etree.ElementTree as xml

import pytest
from pytest import approx
from support.planner import HEADER, IDEAL, Planner, sources

AMPLE = ["--swap", "1T", "--swap-rate", "10G"]
POLICIES = ["spread", "pack", "local-first", "time", "energy"]


@pytest.fixture
def plan(tmp_path):
    return Planner(tmp_path)


def turn(gibibytes):
    return max(gibibytes * 2**30 / 1024e6, 2)


def idle(*memories):
    """Jobs that never use their GPU slow nobody, so only admission decides when they end."""
    return [f"0,100,1,0,{memory}" for memory in memories]


# ---- Admission, on GPUs of 80 GiB


@pytest.mark.parametrize(
    ("rows", "size", "swap", "makespan"),
    [
        (idle("50G", "50G"), 1, "100G", 100),  # the host need hold no more than their sum
        (idle("50G", "50G"), 1, "99G", 200),
        (idle(*["16G"] * 8), 1, "88G", 100),  # 128 + 8 for contexts - 80, and the two largest
        (idle(*["16G"] * 8), 1, "87G", 200),
        (idle(*["50G"] * 4), 2, "150G", 100),  # three on one GPU, since two on each would need 200
        (idle(*["50G"] * 4), 2, "149G", 200),  # a server's GPUs share its swap-size
        (idle("10G", "78G"), 1, "1T", 100),  # it fits beside two contexts
        (idle("10G", "79G"), 1, "1T", 200),
        (idle("79G", "10G"), 1, "1T", 200),  # the first could not come back
        (idle("50G", "50G,10"), 1, "1T", 200),  # a share is never admitted by swapping
        (idle("50G,10", "50G"), 1, "1T", 200),  # nor swapped
        (idle("20G,10", "50G", "57G"), 1, "1T", 100),  # but others take turns beside it
        (idle("20G,10", "50G", "58G"), 1, "1T", 200),
        (idle("10G,,yes", "10G"), 1, "1T", 200),
        (idle("10G", "10G,,yes"), 1, "1T", 200),
        (["0,100,2,0,50G", "1,99,1,0,50G"], 2, "1T", 199),
        (["0,100,1,0,50G", "1,100,2,0,50G"], 2, "1T", 200),
        (idle(*["4G"] * 33), 1, "1T", 200),  # at most 32 share a GPU
    ],
)
def test_admission_worked_by_hand(plan, rows, size, swap, makespan):
    pool = plan.pool(rows, size, "--swap", swap)
    assert (pool["makespan"], pool["swaps"]) == (approx(makespan), 0)


def admits(device, memory, firm, swap):
    """The three rules of docs/swap.md, for jobs that are (GiB, whether they are never swapped)."""
    if sum(size for size, _ in device) + memory <= 80:
        return True
    after = [*device, (memory, firm)]
    fixed = sum(size for size, stays in after if stays) + len(after)
    movable = sorted(size for size, stays in after if not stays)
    excess = sum(movable) + fixed - 80
    return not firm and movable[-1] + fixed <= 80 and min(sum(movable), excess + sum(movable[-2:])) <= swap


@pytest.mark.parametrize("seed", range(8))
def test_the_queue_agrees_with_the_written_rules(plan, seed):
    rng = random.Random(seed)
    swap, device, ends, waits, now, by_swap = rng.randrange(70, 260), [], [], [], 0, 0
    jobs = [(10 * i, rng.uniform(10, 150), rng.randrange(3, rng.choice([20, 80])), i % 11 == 0) for i in range(300)]
    for start, seconds, memory, firm in jobs:
        now = max(now, start)
        while ends and (min(ends) <= now or not admits(device, memory, firm, swap)):
            first = ends.index(min(ends))
            now = max(now, ends.pop(first))
            del device[first]
        device.append((memory, firm))
        ends.append(now + seconds)
        waits.append(now - start)
        by_swap += sum(size for size, _ in device) > 80
    pool = plan.pool([f"{a},{b},1,0,{c}G,{'2' if d else ''}" for a, b, c, d in jobs], 1, "--swap", f"{swap}G")
    assert (pool["mean_wait"], pool["makespan"]) == approx((sum(waits) / len(jobs), max(ends)))
    assert pool["jobs_admitted_by_swap"] == by_swap > 0


@pytest.mark.parametrize("policy", POLICIES)
def test_room_comes_before_swapping(plan, policy):
    pool = plan.pool(idle(*["50G"] * 20), 20, *AMPLE, "--policy", policy, "--server-gpus", "2")
    assert pool["jobs_admitted_by_swap"] == 0


def test_swapping_finds_every_server_of_a_large_pool(plan):
    pool = plan.pool(idle(*["50G"] * 1200), 600, "--swap", "100G", "--server-gpus", "1")
    assert (pool["makespan"], pool["jobs_admitted_by_swap"]) == (100, 600)


# ---- Turns, at 10 GiB a second


@pytest.mark.parametrize(
    ("rows", "pause", "speed", "swaps_a_second"),
    [
        # A turn begins with 5 s of swapping in, and 5 s of swapping out follow it.
        (["1,100,50G"] * 2, "0", (turn(50) - 5) / (2 * turn(50) + 10), 1 / (turn(50) + 5)),
        (["1,100,50G"] * 3, "0", (turn(50) - 5) / (3 * turn(50) + 15), 1 / (turn(50) + 5)),
        (["1,100,50G"] * 2, "60", (turn(50) - 5) / (2 * turn(50) + 10), 1 / (turn(50) + 5)),
        # With short pauses, a job keeps its turn however little it does.
        (["1,10,50G"] * 2, "0.25", (turn(50) - 5) / (2 * turn(50) + 10), 1 / (turn(50) + 5)),
        # Two fit at a time, and take 1.25 times as long for sharing. They leave in turn, so each has 3 s alone.
        (["1,50,30G"] * 4, "0", (3 + (turn(30) - 6) / 1.25) / (2 * turn(30) + 6), 2 / (turn(30) + 3)),
        # Each works for 10 s and pauses for 90, and then waits for the other to leave and for its own return.
        (["1,10,50G"] * 2, "90", 100 / 110, 2 / 110),
        # Each comes back in 5 s, works for 1, is seen to be idle after 0.25, and leaves in 5.
        (["1,50,50G"] * 2, "1", 2 / 22.5, 2 / 22.5),
    ],
)
def test_turns_worked_by_hand(plan, rows, pause, speed, swaps_a_second):
    pool = plan.pool([f"0,1000,{row}" for row in rows], 1, *AMPLE, "--pause", pause)
    assert (pool["makespan"], pool["swaps"]) == approx((1000 / speed, 1000 / speed * swaps_a_second))
    assert pool["mean_wait"] == 0


def test_a_larger_job_has_longer_turns_and_the_last_runs_alone(plan):
    lap = turn(60) + 6 + turn(30) + 3
    shared = 1000 / ((turn(60) - 6) / lap)
    alone = 1000 - shared * (turn(30) - 3) / lap
    pool = plan.pool(["0,1000,1,100,60G", "0,1000,1,100,30G"], 1, *AMPLE)
    assert (pool["makespan"], pool["swaps"]) == approx((shared + alone, 2 * shared / lap))


def test_a_job_that_is_never_swapped_works_through_the_others_swaps(plan):
    at_work = (turn(50) - 5) / (turn(50) + 5)
    pool = plan.pool(["0,1000,1,100,10G,2", *["1e-9,1e5,1,100,50G"] * 2], 1, *AMPLE)
    ends = 1000 / (1 - at_work / 2)
    assert pool["makespan"] == approx(ends + (1e5 - ends * at_work / 4) / (at_work / 2))


def test_an_idle_job_gives_its_memory_to_a_busy_one(plan):
    pool = plan.pool(["0,1000,1,0,70G", "10,100,1,100,70G"], 1, *AMPLE)
    assert (pool["makespan"], pool["p95_slowdown"]) == approx((1000, 1))


# ---- Seeded jobs


def made_up_jobs(rng):
    def row():
        gpus, share, exclusive = rng.choice([(1, "", "")] * 12 + [(2, "", ""), (1, "20", ""), (1, "", "yes")])
        busy, memory = rng.choice([0, 0.001, 2, 30, 99.9, 100]), rng.choice([1, 5, 12, 33, 50, 77, 80])
        return f"{rng.randrange(9000)},{rng.randrange(1, 2000)},{gpus},{busy},{memory}G,{share},{exclusive}\n"

    return HEADER + "".join(row() for _ in range(100))


@pytest.mark.parametrize("seed", range(10))
def test_what_holds_of_any_jobs(plan, seed):
    rng = random.Random(seed)
    text = made_up_jobs(rng)
    flags = ["--sizes", "2,5,200", "--policy", POLICIES[seed % 5], "--server-gpus", rng.choice("124")]
    swapping = ["--swap-rate", rng.choice(["2G", "50G"]), "--pause", rng.choice(["0", "0.3", "20", "3600"])]
    plain, found = plan(text, *flags), plan(text, *flags, "--swap", "400G", *swapping)
    assert plan(text, *flags, "--swap", "0") == plain and "without_swap" not in plain
    assert found["without_swap"] == {"smallest_pool": plain["smallest_pool"], "pools": plain["pools"]}
    assert found["baseline"] == plain["baseline"]
    small, _, ample = found["pools"]
    assert small["jobs_admitted_by_swap"] > 0 and small["swaps"] > 0
    assert ample == {**plain["pools"][2], "jobs_admitted_by_swap": 0, "swaps": 0}
    for pool in found["pools"]:
        assert pool["utilisation"] <= 1 <= pool["mean_slowdown"] and pool["makespan"] >= plain["baseline"]["makespan"]


# ---- Options, and what it writes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--swap 256", "a size with its unit, such as 256G"),
        ("--swap plenty", '--swap is "plenty"'),
        ("--swap 1T --swap-rate 20", "with its unit, from 2G"),
        ("--swap 1T --pause -1", '--pause is "-1"'),
        ("--swap 1T --gpu-memory 5T", "at most 4T"),
        ("--swap-rate 20G", "--swap-rate changes only a plan that swaps"),
        ("--pause 60", "--pause changes only a plan that swaps"),
    ],
)
def test_misuse(plan, flags, message):
    result = plan.attempt(HEADER + "0,10,1,,,,\n", *flags.split())
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr, result


def test_the_reports_compare_with_a_pool_that_does_not_swap(plan, tmp_path):
    text, flags = HEADER + "0,1000,1,10,50G,,\n" * 2, [*IDEAL, "--swap", "100G", "--pause", "90"]
    lines = [" ".join(line.split()) for line in plan.attempt(text, *flags).stdout.splitlines()]
    assert lines[2].endswith("SAVED BY SWAP SWAPS") and lines[3].endswith(" 1 20 the smallest")
    assert "has 1 GPU, against 2" in lines[7] and "Without swapping, the smallest within that bound has 2" in lines[7]
    found = plan(text, *flags, "--html", tmp_path / "plan.html")
    assert (found["smallest_pool"], found["without_swap"]["smallest_pool"]) == (1, 2)
    assert sources(found)["cost of swapping", "assumed"].startswith("20 GiB a second")
    assert sources(found)["a job's pauses", "given"].startswith("90 s")
    page = xml.fromstring((tmp_path / "plan.html").read_text().partition("\n")[2])
    assert page.find(".//p[@class='verdict']").text == lines[7]
    assert [cell.text for cell in page.find(".//tr[@class='choice']")][-3:] == ["1", "20", "the smallest"]
    assert "Without swapping, none meets" in plan.attempt(text, *flags, "--sizes", "1").stdout
