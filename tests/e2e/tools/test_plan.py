"""`yonder plan`: its model against cases worked by hand, its options, and what it writes."""

import heapq
import json
import random
import shutil
import sqlite3
import xml.etree.ElementTree as xml
from contextlib import ExitStack, closing

import pytest
from pytest import approx
from support.harness import YONDER, run, wait_until
from support.planner import HEADER, IDEAL, Planner, sources
from support.pools import Node


@pytest.fixture
def plan(tmp_path):
    return Planner(tmp_path)


def made_up_jobs(count, seed=1):
    rng = random.Random(seed)
    cells = ((rng.randrange(20 * count), rng.randrange(60, 2000), rng.choice([1, 1, 1, 2, 6])) for _ in range(count))
    return HEADER + "".join(f"{a},{b},{c},{rng.randrange(70)},{rng.choice([4, 16, 40])}G,,\n" for a, b, c in cells)


# ---- The model


@pytest.mark.parametrize(
    ("rows", "size", "makespan", "mean_wait"),
    [
        (["0,100,1,100"] * 3, 1, 300, 0),
        (["0,100,1,100"] * 3, 3, 100, 0),
        (["0,100,1,50"] * 2, 1, 125, 0),
        (["0,100,1,100", "0,100,1,0"], 1, 100, 0),
        (["0,100,1,100", "50,10,1,100"], 1, 110, 0),
        (["0,100,1,100", "100,10,1,100,,,yes"], 1, 110, 0),
        (["0,100,2,100", "0,100,1,100"], 2, 200, 0),  # the slowest of a job's GPUs sets its pace
        (["0,100,6,100", "1,100,2,100"], 8, 101, 0),  # across two servers
        (["0,100,2,100", "1,100,6,100"], 8, 101, 0),
        (["0,100,1,0,50G"] * 2, 1, 200, 50),
        (["0,100,1,0,40G"] * 2, 1, 100, 0),
        (["0,100,1,0,,60"] * 2, 1, 200, 50),
        (["0,100,1,0", "1,100,1,0,,,yes", "2,100,1,0"], 1, 300, (99 + 198) / 3),  # nobody passes one who waits
        (["0,100,1,0"] * 9, 1, 200, 100 / 9),  # each is taken to need an eighth of the memory
        (["0,100,1,0,1M"] * 33, 1, 200, 100 / 33),
    ],
)
def test_cases_worked_by_hand(plan, rows, size, makespan, mean_wait):
    pool = plan.pool(rows, size)
    assert (pool["makespan"], pool["mean_wait"]) == approx((makespan, mean_wait))


def test_the_costs_of_remoting_and_sharing(plan):
    assert plan.pool(["0,100,1,100"], 1, "--overhead", "8%", "--switching", "20")["makespan"] == approx(108)
    assert plan.pool(["0,100,1,100"] * 3, 1, "--switching", "20")["makespan"] == approx(375)
    assert plan.pool(["0,100,1"] * 2, 1, "--busy", "50")["makespan"] == approx(125)


def play_phases(busy, seconds):
    """The speeds of jobs with phases of random length, on a device that divides its time equally."""
    rng = random.Random(1)
    left, wanting, done = [0.0] * len(busy), [True] * len(busy), [0.0] * len(busy)
    now = 0
    while now < seconds:
        speeds = [1 / sum(wanting) if wants else 1 for wants in wanting]
        step, first = min((left[i] / speed, i) for i, speed in enumerate(speeds))
        for i, speed in enumerate(speeds):
            left[i] -= step * speed
            done[i] += step * speed
        wanting[first] = not wanting[first]
        left[first] = rng.uniform(0, 2) * (busy[first] if wanting[first] else 1 - busy[first])
        now += step
    return [each / now for each in done]


def test_sharing_agrees_with_a_simulation_of_the_jobs_phases(plan):
    """Jobs whose lengths are in proportion to their speeds end together."""
    busy = [0.1, 0.3, 0.6, 0.9]
    rows = [f"0,{1000 * speed},1,{100 * part}" for part, speed in zip(busy, play_phases(busy, 5000), strict=True)]
    expected = sum(1000 / float(row.split(",")[1]) for row in rows) / len(rows)
    pool = plan.pool(rows, 1)
    assert (pool["makespan"], pool["mean_slowdown"]) == approx((1000, expected), rel=0.02)


@pytest.mark.parametrize(("size", "server_gpus"), [(70, 4), (700, 1), (700, 2)])
def test_the_queue_agrees_with_a_plain_one(plan, size, server_gpus):
    """The larger pools have more servers than are asked in turn."""
    rng = random.Random(2)
    span = 9000 if size == 70 else 500
    jobs = sorted((rng.uniform(0, span), rng.uniform(10, 300), rng.choice([1, 1, 3, 9])) for _ in range(1000))
    free, waits, last = [0.0] * size, [], 0
    for start, seconds, gpus in jobs:
        last = max(start, last, *(heapq.heappop(free) for _ in range(gpus)))
        waits.append(last - start)
        for _ in range(gpus):
            heapq.heappush(free, last + seconds)
    text = HEADER + "".join(f"{a},{b},{c},50,{rng.randrange(41, 80)}G,,\n" for a, b, c in jobs)
    for policy in "spread", "pack", "local-first", "time", "energy":
        flags = f"--sizes {size} --nodes {size} --server-gpus {server_gpus} --policy {policy}"
        found = plan(text, *IDEAL, *flags.split())
        for pool in found["baseline"], *found["pools"]:
            assert (pool["mean_wait"], pool["p95_wait"]) == approx((sum(waits) / 1000, sorted(waits)[949]))
            assert pool["makespan"] == approx(max(free) - jobs[0][0]) and pool["mean_wait"] > 1


@pytest.mark.parametrize("server_gpus", ["1", "2"])
def test_the_policy_places_the_jobs(plan, server_gpus):
    def makespan(busy, policy):
        return plan.pool([f"0,100,1,{busy}"] * 2, 2, "--policy", policy, "--server-gpus", server_gpus)["makespan"]

    assert [makespan(50, "spread"), makespan(50, "pack"), makespan(95, "pack")] == approx([100, 125, 100])


def test_packing_finds_the_idle_servers_of_a_large_pool(plan):
    assert plan.pool(["0,100,1,95"] * 600, 600, "--policy", "pack", "--server-gpus", "1")["makespan"] == approx(100)


def test_wide_jobs_that_overlap(plan):
    """Both run at half speed until the shorter ends, and the narrow job slows one GPU, and so all, a while longer."""
    assert plan.pool(["0,100,8192,100", "0,50,8192,100", "100,20,1,100"], 8192)["makespan"] == approx(170)


def test_energy_and_utilisation(plan):
    text = "start,seconds,gpus,gpu_seconds,joules\n0,100,1,50,\n0,40,1,0,700\n900,100,1,20,\n"
    watts = ["--idle-watts", "10", "--awake-watts", "30", "--watts", "130W", "--warm-idle", "200"]
    found = plan(text, *IDEAL, *watts)
    work = 70 * 100 + 700
    baseline, one, two = found["baseline"], *found["pools"]
    assert (baseline["gpus"], baseline["joules"]) == (2, approx(work + 240 * 30 + 1760 * 10))
    assert (one["joules"], two["joules"]) == approx((work + 400 * 30 + 600 * 10, work + 800 * 30 + 1200 * 10))
    assert (one["utilisation"], two["utilisation"]) == approx((0.07, 0.035))
    assert one["saving"] == approx(1 - one["joules"] / baseline["joules"])
    assert sources(found)["energy of work", "measured"] == "1 job"
    assert sources(found)["energy of work", "given"] == "2 jobs, 130 W while busy (--watts)"
    assert ("GPU memory", "assumed") in sources(found) and ("GPU time", "assumed") not in sources(found)


@pytest.mark.parametrize("bound", [1.3, 2, 40])
def test_the_search_finds_the_pool_at_the_bound(plan, bound):
    found = plan(made_up_jobs(2000), "--slowdown", str(bound))
    slowdowns = {pool["gpus"]: pool["p95_slowdown"] for pool in found["pools"]}
    assert slowdowns[found["smallest_pool"]] <= bound < slowdowns[found["smallest_pool"] - 1]
    assert found["baseline"]["p95_slowdown"] == 1 and len(slowdowns) < 20 < found["baseline"]["gpus"]


def test_a_bound_that_no_pool_meets(plan):
    assert plan("start,seconds,gpus\n0,10,1\n", "--slowdown", "1.05")["smallest_pool"] == 1
    assert plan("start,seconds,gpus\n0,10,1\n", "--slowdown", "1.04")["smallest_pool"] is None
    assert "None of these pools" in plan.attempt("start,seconds,gpus\n0,10,1\n", "--slowdown", "1").stdout


# ---- Options and ledgers

CLEAN = HEADER + "0,3600,2,80,40G,,\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sizes 1", "at least 2, since one job has that many"),
        ("--sizes 2-8", "such as 4,8,16"),
        ("--nodes 1", "at least 2"),
        ("--slowdown 0.2", "a number from 1 to"),
        ("--slowdown 1,5", '--slowdown is "1,5"'),
        ("--gpu-memory 80", "with its unit"),
        ("--job-memory 90G", "from 1M to the --gpu-memory"),
        ("--busy 0.3", "with a % sign if it is really below 1"),
        ("--watts 100", "in rising order"),
        ("--html {}", "a file that is not an input"),
        ("{}", "are the same file"),
    ],
)
def test_misuse(plan, flags, message):
    result = plan.attempt(CLEAN, *flags.format(plan.path).split())
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr, result


def test_the_ledgers_of_running_servers(plan, tmp_path):
    ledgers = [tmp_path / name for name in ("a.db", "b.db")]
    with ExitStack() as stack:
        first, second = (stack.enter_context(Node(tmp_path, "", "--ledger", ledger)) for ledger in ledgers)
        with first.admin.holding("--exclusive"), second.admin.holding("--memory", "64M"):
            pass
        assert wait_until(lambda: all("admin" in node.admin.usage() for node in (first, second)))
        result = run([YONDER, "plan", "--json", *ledgers])
    assert result.returncode == 0, result
    found = json.loads(result.stdout)["plan"]
    one, two = found["pools"]
    assert one["mean_wait"] > 0 and (two["mean_wait"], two["p95_slowdown"]) == (0, approx(1))
    assert sources(found)["GPU memory", "measured"] == "1 job" and ("idle power", "assumed") in sources(found)

    with closing(sqlite3.connect(ledgers[0])) as database, database:
        database.execute("DELETE FROM usage")
        database.execute("DELETE FROM idle")
        columns = "lease, hour, lease_seconds, gpu_seconds, joules, estimated, bytes_sent, bytes_received, round_trips"
        database.executemany(f"INSERT INTO usage ({columns}) VALUES (1, ?, 50, 20, 3000, 0, 0, 0, 0)", [[0], [3600]])
        hours = [(0, 5), (3600, 90 * 3600), (7200, 5)]
        database.executemany("INSERT INTO idle (hour, device, estimated, joules) VALUES (?, 'a', 0, ?)", hours)
    found = json.loads(run([YONDER, "plan", "--json", ledgers[0]]).stdout)["plan"]
    (pool,) = found["pools"]
    assert (pool["makespan"], pool["utilisation"], pool["joules"]) == approx((100, 0.4, 6000 + 100 * 90))
    assert sources(found)["idle power", "measured"].startswith("90 W")

    backup = shutil.copy(ledgers[0], tmp_path / "backup.db")
    both = json.loads(run([YONDER, "plan", "--json", ledgers[0], backup]).stdout)["plan"]
    assert (both["jobs_repeated"], both["pools"]) == (1, found["pools"])


# ---- What it writes


def test_the_table(plan):
    lines = plan.attempt("start,seconds,gpus\n" + "0,3600,1\n" * 3, *IDEAL, "--busy", "100").stdout.splitlines()
    assert lines[0] == "This is a model, not a measurement. It replays 3 jobs over 60.0 min."
    assert [" ".join(line.split()) for line in lines[3:7]] == [
        "1 0 s 0 s 3.000 3.000 3.00 h 100% 1.20 kWh 0.0%",
        "2 0 s 0 s 1.667 2.000 2.00 h 75% 1.32 kWh -10.0%",
        "3 0 s 0 s 1.000 1.000 60.0 min 100% 1.20 kWh 0.0% the smallest",
        "3 0 s 0 s 1.000 1.000 60.0 min 100% 1.20 kWh - one in every node",
    ]
    assert "within 1.5 has 3 GPUs, against 3" in lines[8]


@pytest.mark.parametrize("count", [1, 500])
def test_the_page_stands_alone_and_keeps_text_as_text(plan, tmp_path, count):
    plan.path = tmp_path / "<script>&'.csv"
    found = plan(made_up_jobs(count).replace("share", "<img src=x>"), "--html", tmp_path / "plan.html")
    text = (tmp_path / "plan.html").read_text()
    page = xml.fromstring(text.partition("\n")[2])
    assert not any(each.tag in ("script", "img", "link") or "href" in each.attrib for each in page.iter())
    assert page.find(".//code").text == str(plan.path) and '"<img src=x>"' in page.itertext()
    assert "not a measurement" in text and "nan" not in text and len(page.findall(".//svg")) == 4
    assert page.find(".//tr[@class='choice']/td").text == str(found["smallest_pool"])
    energy = page.findall(".//svg")[1]
    level, zero = (float(line.get("y1")) for line in (energy.find("line[@class='level']"), energy.find("line")))
    heights = [(zero - float(circle.get("cy"))) / (zero - level) for circle in energy.iter("circle")]
    assert heights == approx([1 - pool["saving"] for pool in found["pools"]], abs=0.005)


def test_a_page_that_cannot_be_written(plan):
    result = plan.attempt(CLEAN, "--html", "/dev/full")
    assert result.returncode == 1 and "No space" in result.stderr
