"""`yonder plan` on tables as people, spreadsheets and sacct write them: the right figure, or the cause."""

import bz2
import gzip
import lzma
import random

import pytest
from pytest import approx
from support.harness import YONDER, run
from support.planner import HEADER, Planner, sources


@pytest.fixture
def plan(tmp_path):
    return Planner(tmp_path)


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
    "gzip": gzip.compress(CLEAN[:70].encode()) + gzip.compress(CLEAN[70:].encode()) + bytes(512),
    "gzipped UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "pandas": CLEAN.replace("3600", "0 days 01:00:00").replace("93784", "1 days 02:03:04.000000"),
    "Python": CLEAN.replace("93784", '"1 day, 2:03:04"'),
    "ISO 8601": CLEAN.replace("3600", "PT1H").replace("93784", "P1DT2H3M4S"),
    "units": CLEAN.replace("3600", "60 min").replace("93784", "1d 2h3m4s"),
    "compact": CLEAN.replace("2027-01-31T08:00:00", "20270131080000")
    .replace("2027-01-31T08:30", "20270131T0830")
    .replace("0830:00", "083000Z"),
    "month names": CLEAN.replace("2027-01-31T08:00", "31 Jan 2027 08:00").replace("2027-01-31T", "31.01.2027 "),
    "thousands": CLEAN.replace("3600", "3\xa0600").replace("93784", '"93,784.0"'),
    "Markdown": f"```csv\n{CLEAN}```\n",
    "names with #": CLEAN.replace("train", "#1 run").replace("tune", "# a, b, c, d, e, f\n#2 run"),
    "joined in another order": CLEAN[: CLEAN.index("tune")]
    + "gpus,memory,seconds,start,busy_percent\n1,8G,93784,2027-01-31T08:30:00,20",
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


MORNING = "2027-01-31T08:00:00"


def dump(*rows):
    return "\n".join(["JobID|Start|Elapsed|AllocTRES", *rows, ""])


def test_a_job_in_two_dumps_counts_once(plan, tmp_path):
    """Job 2 still ran when January's dump was taken, and job 1 was requeued in February."""
    both = [f"1|{MORNING}|2-00:00:00|gres/gpu=1", f"9|{MORNING}|2-00:00:00|cpu=1"]
    february = dump(*both, "2|2027-01-31T09:00:00|2-00:00:00|gres/gpu=1", "1|2027-02-05T09:00:00|01:00:00|gres/gpu=1")
    (tmp_path / "jan.txt").write_text(dump(*both, "2|2027-01-31T09:00:00|15:00:00|gres/gpu=1"))
    found = plan(february, tmp_path / "jan.txt")
    assert (found["jobs"], found["jobs_without_gpu"], found["jobs_repeated"]) == (3, 1, 3)
    assert found["pools"] == plan(february)["pools"] and found["pools"][0]["saving"] == approx(0.35, abs=0.001)
    assert "leaves out 1 with no GPU, 3 listed again." in plan.attempt(february, tmp_path / "jan.txt").stdout


def test_equal_ids_of_different_jobs(plan, tmp_path):
    assert plan(f"Cluster,JobID,Start,Elapsed,GPUs\na,1,{MORNING},9,1\nb,1,{MORNING},9,1\n")["jobs"] == 2
    (tmp_path / "other.csv").write_text("job_id,start,seconds,gpus\n1,0,9,1\n")
    assert plan("job_id,start,seconds,gpus\n1,0,9,1\n", tmp_path / "other.csv")["jobs"] == 2


@pytest.mark.parametrize("delimiter", "|,")
@pytest.mark.parametrize(
    ("ids", "jobs"),
    [("1 1.batch 1.extern 1.0", 1), ("2_1 2_1.0 3+0 3+0.0+1 1.batch", 2), ("1.0 1.1 2.0", 3), ("1.pbs 2.pbs", 2)],
)
def test_steps_are_no_jobs(plan, delimiter, ids, jobs):
    text = "JobID|Start|Elapsed|GPUs\n" + "".join(f"{each}|{MORNING}|01:00:00|1\n" for each in ids.split())
    found = plan(text.replace("|", delimiter))
    assert (found["jobs"], found["baseline"]["gpus"]) == (jobs, jobs)


def test_parts_of_gpus_are_left_out(plan):
    parts = ["gres/gpu:1g.10gb=1,gres/gpu=1", "gres/gpu:nvidia_a100_3g.20gb=2", "gres/shard=2", "gres/mps:a100=50"]
    whole = ["gres/gpu:a100_40g=1,gres/gpu=1", "gres/gpu:a100=2,gres/gpu:a100_3g.20gb=1,gres/gpu=3"]
    found = plan(dump(*(f"{i}|{MORNING}|01:00:00|{each}" for i, each in enumerate(parts + whole))))
    assert (found["jobs"], found["jobs_on_parts_of_gpus"], found["baseline"]["gpus"]) == (2, 4, 3)


def test_invalid_times_and_exclusive_nodes(plan):
    text = f"""JobID|Start|Elapsed|AllocTRES|TRESUsageInTot|Exclusive
1|{MORNING}|01:00:00|gres/gpu=1||NODE
1.extern|{MORNING}|INVALID|gres/gpu=1|gres/gpumem=1G,gres/gpuutil=50|
2|{MORNING}|INVALID|gres/gpu=1||NO
"""
    found = plan(text)
    assert found["jobs_without_time"] == 1 and found["pools"] == plan(f"{HEADER}0,3600,1,,1G,,\n")["pools"]


@pytest.mark.parametrize("seed", range(25))
def test_bars_and_line_breaks_in_free_text(plan, seed):
    """The columns come in any order after JobID, or after one of free text."""
    rng = random.Random(seed)
    texts = ["", "train", "zcat x | sort", "a100|v100|h100", "a\nb", 'sh -c "\n\n# why\ncat x | wc\n"', "x\ny|z\nw"]
    free = rng.sample(["JobName", "Comment", "SubmitLine", "Constraints"], rng.randint(1, 4))
    columns = ["JobID", *rng.sample(["Start", "Elapsed", "AllocTRES", "State", *free[1:]], 3 + len(free))]
    columns.insert(seed % len(columns) + seed % 2, free[0])
    clean, messy = ["|".join(columns)], ["|".join(columns)]
    for job in range(40):
        row = {"JobID": str(job), "Start": MORNING, "Elapsed": f"{job + 1:02}:00:00", "State": "COMPLETED"}
        row["AllocTRES"] = f"cpu=1,gres/gpu={job % 3}"
        clean.append("|".join(row.get(column, "") for column in columns))
        messy.append("|".join(row.get(column) or rng.choice(texts) for column in columns))
    ending = "|\n" if seed % 3 == 0 else "\n"
    assert plan(ending.join([*messy, ""])) == plan(ending.join([*clean, ""]))


def test_small_percentages_and_large_offsets_that_are_certain(plan):
    assert plan.pool(["0,100,1,0.5%"], 1)["utilisation"] == approx(0.005)
    assert plan.pool(["0,100,1,0.5", "0,100,1,2"], 2)["utilisation"] == approx(0.0125)
    assert plan.pool(["0,100,1", "20270131,100,1"], 1)["makespan"] == approx(20270231)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_of_many_megabytes(plan, encoding):
    name = '"' + "é😀,\r\n" * 300 + '"'
    text = "name,start,seconds,gpus\r\n" + "".join(f"{name},{10 * i},10,1\r\n" for i in range(5000))
    found = plan(gzip.compress(text.encode(encoding), 1))
    assert (found["jobs"], found["baseline"]["makespan"]) == (5000, 50000)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cat /dev/zero", "neither a ledger nor text"),
        ("yes", "has no header"),
        ("yes | tr -d '\\n'", "line 1: the row is longer than"),
        ("(echo start,seconds,gpus; yes 1,x,1) | gzip -1", 'line 2: seconds is "x"'),
    ],
)
def test_endless_input_is_refused_at_its_first_fault(source, message):
    result = run(["sh", "-c", f'{source} | "$0" plan /dev/stdin', YONDER])
    assert result.returncode == 1 and message in result.stderr, result


BAD_FILES = {
    'line 3: seconds is "soon". Write a number': CLEAN.replace("93784", "soon"),
    'line 3: seconds is "-5"': CLEAN.replace("93784", "-5"),
    'line 3: seconds is "". Fill it in': CLEAN.replace("93784", ""),
    'line 3: seconds is "1:30". Write seconds, or': CLEAN.replace("93784", "1:30"),
    'line 3: seconds is "93,784". That may be thousands': CLEAN.replace("93784", '"93,784"'),
    'line 3: seconds is "93.784". That may be thousands': CLEAN.replace(",", ";").replace("93784", "93.784"),
    "line 3: its times are too large": CLEAN.replace("93784", "1e12"),
    'line 2: start is "01/02/2027". Day and month could be either way': CLEAN.replace(
        "2027-01-31T08:00:00", "01/02/2027"
    ),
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
    "the files list none": HEADER,
    "is neither a ledger nor text": b"\x7fELF\0\0",
    "its gzip data is cut short": gzip.compress(CLEAN.encode())[:-4],
    "its gzip data is damaged": gzip.compress(CLEAN.encode()) + CLEAN.encode(),
    "it is packed with bzip2": bz2.compress(CLEAN.encode()),
    "it is packed with xz": lzma.compress(CLEAN.encode()),
    "it is a workbook": b"PK\3\4\0",
    "it is JSON": '{"jobs": []}',
    "line 4: the row is longer than 2 MiB": CLEAN + "x" * 3_000_000,
    "line 1: the starts could be seconds or dates such as 20270131": "start,seconds,gpus\n20270131,9,1\n20270201,9,1\n",
    "the starts could be seconds or dates": "start,end,gpus\n2027013108,2027020109,1\n",
    "may be milliseconds": "start,seconds,gpus\n1801382400000,9,1\n",
    "some starts are dates, and others such as 0 are seconds": CLEAN.replace("2027-01-31T08:00:00", "0"),
    "line 2: busy_percent is 0.8, and none is above 1": CLEAN.replace("80.5", "0.8").replace(",20,", ",1,"),
    "line 2: share is 0.5, and none is above 1": HEADER + "0,1,1,,,0.5,\n",
    'line 3: seconds is "P1M"': CLEAN.replace("93784", "P1M"),
    'line 3: seconds is "-1 days +23:00:00"': CLEAN.replace("93784", "-1 days +23:00:00"),
    'line 3: seconds is "5 ms"': CLEAN.replace("93784", "5 ms"),
    "line 2: the row has 3 cells and the header 6": CLEAN.replace("train", "#1").replace(",2,80.5,40G", ""),
    "line 2: it has more than 65536 GPUs": "start,seconds,gpus\n0,3600,1000000\n0,3600,1\n",
    "the jobs hold 1114112 GPUs at once": "start,seconds,gpus\n" + "0,3600,65536\n" * 17,
    "only if AccountingStorageTRES in slurm.conf has gres/gpu": dump(f"1|{MORNING}|01:00:00|cpu=4,mem=16G"),
    "1 had only a part of a GPU (a MIG": dump(f"1|{MORNING}|01:00:00|gres/gpu:1g.10gb=1,gres/gpu=1"),
    "line 2: that could be a job or a step": "JobID,Start,Elapsed,GPUs\n1.0,0,9,1\n1,0,9,1\n",
    "line 2: the row has 2 cells and the header 8": SACCT.replace("\n7|", "\n6|cut\n7|"),
    'line 2: Start is "soon"': SACCT.replace("2027-01-31T08:00:00", "soon", 1),
    "line 2: the row has 7 cells and the header 6. Mend the row or remove it, or leave names": (
        f"JobID|Start|Elapsed|JobName|AllocTRES|Comment\n1|{MORNING}|01:00:00|a|gres/gpu=8|gres/gpu=1|b\n"
    ),
    "there is no job to replay: 1 had no GPU": "start,seconds,gpus\n0,1,0\n",
    "cannot use the ledger": b"SQLite format 3\0" + bytes(200),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_row_is_named(plan, message):
    result = plan.attempt(BAD_FILES[message])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1) and message in result.stderr
