"""`yonder plan`: its model against cases worked by hand, what it reads, and what it writes."""

import heapq
import json
import random
import sqlite3
import xml.etree.ElementTree as xml
from contextlib import ExitStack, closing

import pytest
from pytest import approx
from support.harness import YONDER, run, wait_until
from support.pools import Node

IDEAL = ["--overhead", "0", "--switching", "0"]
HEADER = "start,seconds,gpus,busy_percent,memory,share,exclusive\n"


class Planner:
    def __init__(self, folder):
        self.path = folder / "jobs.csv"

    def attempt(self, content, *flags):
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return run([YONDER, "plan", *flags, self.path])

    def __call__(self, content, *flags):
        result = self.attempt(content, "--json", *flags)
        assert (result.returncode, result.stderr) == (0, ""), result
        return json.loads(result.stdout)["plan"]

    def pool(self, rows, size, *flags):
        """Rows may leave out their last cells."""
        text = HEADER + "".join(row + "," * (6 - row.count(",")) + "\n" for row in rows)
        (pool,) = self(text, *IDEAL, "--sizes", str(size), *flags)["pools"]
        return pool


@pytest.fixture
def plan(tmp_path):
    return Planner(tmp_path)


def sources(plan):
    return {(each["name"], each["source"]): each["value"] for each in plan["inputs"]}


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


def test_the_queue_agrees_with_a_plain_one(plan):
    rng = random.Random(2)
    jobs = sorted((rng.uniform(0, 9000), rng.uniform(10, 300), rng.choice([1, 1, 3, 9])) for _ in range(1000))
    free, waits, last = [0.0] * 70, [], 0
    for start, seconds, gpus in jobs:
        last = max(start, last, *(heapq.heappop(free) for _ in range(gpus)))
        waits.append(last - start)
        for _ in range(gpus):
            heapq.heappush(free, last + seconds)
    text = HEADER + "".join(f"{a},{b},{c},50,{rng.randrange(41, 80)}G,,\n" for a, b, c in jobs)
    for policy in "spread", "pack", "local-first", "time", "energy":
        found = plan(text, *IDEAL, "--sizes", "70", "--nodes", "70", "--policy", policy)
        for pool in found["baseline"], *found["pools"]:
            assert (pool["mean_wait"], pool["p95_wait"]) == approx((sum(waits) / 1000, sorted(waits)[949]))
            assert pool["makespan"] == approx(max(free) - jobs[0][0]) and pool["mean_wait"] > 1


@pytest.mark.parametrize("server_gpus", ["1", "2"])
def test_the_policy_places_the_jobs(plan, server_gpus):
    def makespan(busy, policy):
        return plan.pool([f"0,100,1,{busy}"] * 2, 2, "--policy", policy, "--server-gpus", server_gpus)["makespan"]

    assert [makespan(50, "spread"), makespan(50, "pack"), makespan(95, "pack")] == approx([100, 125, 100])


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


# ---- What it reads

CLEAN = """\
name,start,seconds,gpus,busy_percent,memory
train,2027-01-31T08:00:00,3600,2,80.5,40G
tune,2027-01-31T08:30:00,93784,1,20,8G
"""
SAME = {
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Latin-1": CLEAN.replace("tune", "réglé").encode("latin-1"),
    "old Mac": CLEAN.replace("\n", "\r")[:-1],
    "European": "sep=;\n" + CLEAN.replace(",", ";").replace("80.5", "80,5 %"),
    "titled": f"Our jobs, in January\n\n{CLEAN},,,,,\n# the end\n",
    "spaced": CLEAN.replace(",", " ,\xa0").replace("\n", ",\n").replace("busy_percent", "Busy Percent"),
    "quoted": CLEAN.replace("train", '"a ""b"",\nc"').replace("3600", '"3600"'),
    "joined": "".join(CLEAN.splitlines(True)[i] for i in (0, 2, 0, 1)),
    "clocks": CLEAN.replace("3600", "1:00:00").replace("93784", "1-02:03:04"),
    "zones": CLEAN.replace("T08:00:00", " 09:30+01:30").replace("2027-01-31T08:30:00", "2027/1/31 08:30:00.000Z"),
    "ends": "Start|End|GPUs|gpu_seconds|memory\n0|3600|2|5796|40 GiB\n1800|95584|1.0|18756.8|8192M\n",
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_give_the_clean_files_result(plan, name):
    expected, found = plan(CLEAN), plan(SAME[name])
    assert found["pools"] == [approx(pool) for pool in expected["pools"]] and found["inputs"] == expected["inputs"]


SACCT = """\
JobID|JobName|Start|Elapsed|AllocTRES|TRESUsageInTot|State|
7|"odd|2027-01-31T08:00:00|01:00:00|billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1||COMPLETED|
7.batch|batch|2027-01-31T08:00:00|01:00:00|cpu=8,gres/gpu=2|cpu=00:00:01,gres/gpumem=0,gres/gpuutil=0|COMPLETED|
7.0|python"|2027-01-31T08:10:00|30:00|cpu=8,gres/gpu=2|cpu=1-00:08:24,gres/gpumem=100G,gres/gpuutil=160|COMPLETED|
8_1|sweep|2027-01-31T08:30:00|1-00:00:00|cpu=1,gres/gpu:a100=1,gres/gpu:v100=2||TIMEOUT|
8_1.batch|batch|2027-01-31T08:30:00|1-00:00:00|cpu=1|gres/gpumem=0,gres/gpuutil=0,mem=2207116K|CANCELLED|
8_[2-9]|sweep|Unknown|00:00:00|||PENDING|
9|gone|None|00:00:00|||CANCELLED by 1000|
10|cpu|2027-01-31T07:00:00|00:10:00|cpu=64,gres/gpumem=0,node=1||COMPLETED|
"""


def test_the_output_of_sacct(plan):
    found = plan(SACCT)
    assert (found["jobs"], found["jobs_without_gpu"], found["jobs_without_time"]) == (2, 1, 2)
    assert found["pools"] == plan(f"{HEADER}0,3600,2,40,50G,,\n1800,86400,3,,,,\n")["pools"]
    assert {("GPU time", "sampled"), ("GPU time", "assumed")} <= sources(found).keys()
    assert sources(found)["columns", "ignored"] == '"State"'


BAD_FILES = {
    'line 3: seconds is "soon". Write a number': CLEAN.replace("93784", "soon"),
    'line 3: seconds is "-5"': CLEAN.replace("93784", "-5"),
    'line 3: seconds is "". Fill it in': CLEAN.replace("93784", ""),
    'line 3: seconds is "1:30". Write seconds, or': CLEAN.replace("93784", "1:30"),
    'line 3: seconds is "93,784". That may be thousands': CLEAN.replace("93784", '"93,784"'),
    'line 3: seconds is "93.784". That may be thousands': CLEAN.replace(",", ";").replace("93784", "93.784"),
    "line 3: its times are too large": CLEAN.replace("93784", "1e12"),
    'line 2: start is "01/02/2027". Write seconds, or a date': CLEAN.replace("2027-01-31T08:00:00", "01/02/2027"),
    'line 2: start is "2027-02-31T08:00:00"': CLEAN.replace("01-31", "02-31"),
    'line 2: start is "2027-01-31 8:00 PM"': CLEAN.replace("T08:00:00", " 8:00 PM"),
    "line 1: the starts could be seconds or a spreadsheet's day": "start,seconds,gpus\n46418.3,9,1\n46419.5,9,1\n",
    'line 2: gpus is "0.5". Write a whole number': CLEAN.replace(",2,", ",0.5,"),
    'line 2: busy_percent is "180.5"': CLEAN.replace("80.5", "180.5"),
    'line 3: memory is "8192". Write a size with its unit': CLEAN.replace("8G", "8192"),
    "line 2: it needs more memory than a GPU has": CLEAN.replace("40G", "141G"),
    "line 3: the row has 3 cells and the header 6": CLEAN[:-12],
    "line 2: the row has 7 cells and the header 6": CLEAN.replace("80.5", "80,5"),
    'line 4: gpus is "?[2J"': CLEAN.replace("train", '"a\nb"').replace(",1,", ",\x1b[2J,"),
    'line 2: end is "5". That is before the start': "start,end,gpus\n10,5,1\n",
    'line 2: gpu_seconds is "300". That is more': "start,seconds,gpus,gpu_seconds\n0,100,2,300\n",
    'line 1: two columns are named "GPUs"': "start,seconds,gpus,GPUs\n",
    "line 1: no column says how long": "start,minutes,gpus\n0,1,1\n",
    "line 1: no column tells jobs from their steps": SACCT.replace("JobID", "User"),
    'line 2: AllocTRES is "billing=8+". That is no whole': "JobID|Start|Elapsed|AllocTRES\n1|0|1|billing=8+\n",
    'line 3: JobID is "7.batch". That step does not follow': SACCT.replace("\n7|", "\n6|"),
    "run sacct with --parsable2": "JobID   Start   Elapsed\n------- ------- -------\n",
    "has no header": "",
    "is neither a ledger nor text": b"\x1f\x8b\x08\x00\x00",
    "there is no job to replay: 1 had no GPU": "start,seconds,gpus\n0,1,0\n",
    "cannot use the ledger": b"SQLite format 3\0" + bytes(200),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_row_is_named(plan, message):
    result = plan.attempt(BAD_FILES[message])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1) and message in result.stderr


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
