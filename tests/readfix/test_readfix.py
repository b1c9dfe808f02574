"""readfix through `yonder run` on the CPU device, on reads from a generated genome."""

import bz2
import gzip
import random
import re
import signal
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from accuracy import reverse_complement, score
from compare import MPIRUN
from support.harness import BUILD, YONDER, Process, Server, preloading, run, sanitizer_environment, wait_until

READFIX = BUILD / "bin/readfix"

pytestmark = pytest.mark.skipif(not READFIX.exists(), reason="readfix was not built")


@dataclass(frozen=True)
class Read:
    name: str
    bases: str
    qualities: str = ""


def fastq(reads):
    return "".join(f"@{r.name}\n{r.bases}\n+\n{r.qualities or '5' * len(r.bases)}\n" for r in reads)


def parse(text):
    lines = text.split("\n")
    return [Read(lines[i][1:], lines[i + 1], lines[i + 3]) for i in range(0, len(lines) - 1, 4)]


def random_bases(seed, length):
    return "".join(random.Random(seed).choices("ACGT", k=length))


def change(bases, *positions):
    return "".join("CGTA"["ACGT".index(base)] if i in positions else base for i, base in enumerate(bases))


def simulate(genome, length, coverage, error_rate=0.015):
    """The true bases, and the reads. The genome is a circle, so that its ends are covered too."""
    rng = random.Random(length)
    truth, reads = [], []
    for index in range(len(genome) * coverage // length):
        start = rng.randrange(len(genome))
        bases = (genome + genome[:length])[start : start + length]
        truth.append(reverse_complement(bases.encode()).decode() if rng.getrandbits(1) else bases)
        noisy = (rng.choice("ACGT".replace(base, "")) if rng.random() < error_rate else base for base in truth[-1])
        reads.append(Read(f"read{index} a comment", "".join(noisy), "".join(rng.choices("+5@?", k=length))))
    return truth, reads


GENOME = random_bases(1, 2000)
PIECE = GENOME[500:600]
BACKGROUND = simulate(GENOME, 100, 30, 0.005)[1]


@pytest.fixture(scope="module")
def server(key):
    with Server(key, "--device", "cpu") as shared:
        yield shared


class Readfix:
    def __init__(self, server):
        self.server = server

    def start(self, *arguments, ranks=0):
        settings = [f"{name}={value}" for name, value in sanitizer_environment().items()]
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks else []
        client = [YONDER, "run", "--server", self.server.address, "--key", self.server.key, "--"]
        return Process([*launcher, "env", *settings, *client, READFIX, "--filter", "3M", *arguments])

    def signal_at(self, moments, in_thread, *arguments):
        settings = {**preloading("ill_timed_signals"), "SIGNAL_AT": moments}
        words = [f"{name}={value}" for name, value in settings.items()] + ["SIGNAL_THREAD=1"] * in_thread
        result = self.server.run(["env", *words, READFIX, "--filter", "3M", *arguments], timeout=200)
        assert result.returncode == -signal.SIGTERM, result

    def run(self, *arguments, ranks=0):
        with self.start(*arguments, ranks=ranks) as process:
            return process.finish(200)

    def fix(self, content, *flags, ranks=0):
        Path("in").write_bytes(content.encode() if isinstance(content, str) else content)
        result = self.run(*flags, "-o", "out", "in", ranks=ranks)
        assert result.returncode == 0, result
        self.summary = result.stderr
        return Path("out").read_bytes().decode()

    def fix_among_others(self, reads, *flags):
        return parse(self.fix(fastq([*BACKGROUND, *reads]), *flags))[len(BACKGROUND) :]

    def refuses(self, message, *arguments, ranks=0):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        result = self.run(*arguments, ranks=ranks)
        assert result.returncode == 1 and message in result.stderr, result
        assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture
def readfix(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Readfix(server)


def accuracy(truth, reads, fixed):
    return score(map(str.encode, truth), *([read.bases.encode() for read in each] for each in (reads, fixed)))


def test_scoring():
    found = score([b"AAAAAA"], [b"CCCCAA"], [b"AACGTA"])
    assert (found.sensitivity, found.precision, found.gain) == (0.5, 0.5, 0.25)


@pytest.mark.parametrize("length", [36, 100])
def test_accuracy_on_two_ranks(readfix, length):
    truth, reads = simulate(random_bases(2, 12000), length, 30)
    fixed = parse(readfix.fix(fastq(reads), "--no-trim", ranks=2))
    assert [(r.name, r.qualities) for r in fixed] == [(r.name, r.qualities) for r in reads]
    found = accuracy(truth, reads, fixed)
    assert found.gain > 0.98 and found.precision > 0.99
    assert int(re.search(r"(\d+) solid", readfix.summary)[1]) == pytest.approx(12000, rel=0.02)
    assert "on 2 ranks" in readfix.summary and "warning" not in readfix.summary


@pytest.mark.parametrize(("coverage", "thresholds"), [(12, range(2, 4)), (300, range(5, 60)), (2000, range(15, 200))])
def test_the_threshold_follows_the_coverage(readfix, coverage, thresholds):
    truth, reads = simulate(random_bases(3, 300000 // coverage), 100, coverage)
    assert accuracy(truth, reads, parse(readfix.fix(fastq(reads), "--no-trim"))).gain > 0.9
    assert int(re.search(r"seen (\d+) times", readfix.summary)[1]) in thresholds


def test_low_coverage_gets_a_warning(readfix):
    readfix.fix(fastq(simulate(random_bases(4, 10000), 100, 1)[1]))
    assert "has no valley" in readfix.summary


def test_ranks_and_batches_change_nothing(readfix):
    """The tiny reads spread the others over three batches."""
    tiny = "@tiny\nACG\n+\n555\n" * 450
    alone = readfix.fix(fastq(BACKGROUND))
    spread = "".join(fastq([read]) + tiny for read in BACKGROUND)
    expected = "".join(fastq([read]) + tiny for read in parse(alone))
    assert alone != fastq(BACKGROUND)
    for ranks in 1, 2, 4:
        assert (readfix.fix(spread, ranks=ranks) == expected) is True  # spares pytest the difference


def test_errors_anywhere_in_a_read_are_mended(readfix):
    places = [(0,), (99,), (50,), (0, 1), (98, 99), (40, 41, 42), (10, 30, 50, 70, 90)]
    pieces = [GENOME[150 * i : 150 * i + 100] for i in range(len(places))]
    reads = [Read("r", change(piece, *positions)) for piece, positions in zip(pieces, places, strict=True)]
    reads += [Read("unknown", f"N{PIECE[1:30]}.{PIECE[31:60]}R{PIECE[61:]}"), Read("lower", change(PIECE, 7).lower())]
    reads += [Read("longest", change(GENOME[:1024], 0, 31, 512, 1023)), Read("k", change(PIECE[:23], 11))]
    expected = [*pieces, PIECE, PIECE.lower(), GENOME[:1024], PIECE[:23]]
    assert [read.bases for read in readfix.fix_among_others(reads, "-k", "23")] == expected


def test_a_second_allele_stays_and_a_tie_is_left(readfix):
    allele = change(PIECE, 50)
    reads = [*[Read("allele", allele)] * 15, Read("tie", change(allele, 50))]
    assert [r.bases for r in readfix.fix_among_others(reads, "--no-trim")] == [r.bases for r in reads]


def test_one_vote_does_not_overrule_a_high_quality(readfix):
    bases = PIECE[:98] + change(PIECE[98], 0) + "N"
    reads = [Read("low", change(PIECE, 98, 99), "5" * 100), Read("high", bases, "I" * 100)]
    assert [r.bases for r in readfix.fix_among_others(reads, "--no-trim")] == [PIECE, bases]


def test_weak_ends_are_trimmed_and_weak_reads_kept(readfix):
    qualities = "".join(map(chr, range(35, 125)))
    ragged = Read("ragged", "N" * 20 + PIECE[:55] + "N" * 15, qualities)
    others = [Read("foreign", random_bases(5, 90), qualities), Read("short", "ACGTN", "55555"), Read("empty", "")]
    trimmed, *kept = readfix.fix_among_others([ragged, *others])
    start = qualities.index(trimmed.qualities)
    assert trimmed.bases == GENOME[480 + start :][: len(trimmed.bases)]
    assert PIECE[:55] in trimmed.bases and len(trimmed.bases) <= 55 + 11  # the most edits that it may get
    assert kept == others
    assert re.search(r"weak +1 .*shorter than k +2 ", readfix.summary, re.S)


def test_mates_stay_in_step(readfix):
    first = [replace(read, name=f"pair{i}/1") for i, read in enumerate(BACKGROUND[::2])]
    second = [replace(read, name=f"pair{i}/2") for i, read in enumerate(BACKGROUND[1::2])]
    second[7] = replace(second[7], bases=random_bases(6, 100))
    Path("1.fq").write_text(fastq(first))
    Path("2.fq.gz").write_bytes(gzip.compress(fastq(second).encode()))
    result = readfix.run(*["-o", "o1", "-o", "o2.gz", "--aside", "a1", "--aside", "a2", "1.fq", "2.fq.gz"], ranks=2)
    assert result.returncode == 0, result
    outputs = Path("o1").read_text(), gzip.decompress(Path("o2.gz").read_bytes()).decode()
    for mate, (text, given) in enumerate(zip(outputs, (first, second), strict=True), 1):
        assert [read.name for read in parse(text)] == [read.name for read in given[:7] + given[8:]]
        assert [read.name for read in parse(Path(f"a{mate}").read_text())] == [given[7].name]


@pytest.mark.parametrize(
    ("pattern", "singles"), [("pair{}/{}", 0), ("pair{}/{}", 3), ("pair{} {}:N:0", 1), ("SRR1.{}.{}", 0)]
)
def test_interleaved_mates_are_set_aside_together(readfix, pattern, singles):
    reads = [replace(read, name=pattern.format(i // 2, i % 2 + 1)) for i, read in enumerate(BACKGROUND)]
    for weak in 4, 11:
        reads[weak] = replace(reads[weak], bases=random_bases(weak, 100))
    given = [Read(f"single{i}", PIECE) for i in range(singles)] + reads
    kept = parse(readfix.fix(fastq(given), "--aside", "aside"))
    aside = [reads[i].name for i in (4, 5, 10, 11)]
    assert [read.name for read in parse(Path("aside").read_text())] == aside
    assert [read.name for read in kept] == [read.name for read in given if read.name not in aside]


def test_numbered_reads_are_no_mates(readfix):
    reads = [replace(read, name=f"SRR1.{i + 1}") for i, read in enumerate(BACKGROUND)]
    reads[1] = replace(reads[1], bases=random_bases(6, 100))
    readfix.fix(fastq(reads), "--aside", "aside")
    assert parse(Path("aside").read_text()) == [reads[1]]


def in_phred_64(reads):
    return [replace(read, qualities="".join(chr(ord(each) + 31) for each in read.qualities)) for read in reads]


def test_phred_64_gives_the_same_corrections_and_is_kept(readfix):
    """One vote mends the last read's error only if its quality is known to be low."""
    reads = [*BACKGROUND, Read("low", PIECE[:98] + change(PIECE[98], 0) + "N", "5" * 100)]
    expected = parse(readfix.fix(fastq(reads), "--no-trim"))
    assert expected[-1].bases == PIECE and "Phred" not in readfix.summary
    assert parse(readfix.fix(fastq(in_phred_64(reads)), "--no-trim", ranks=2)) == in_phred_64(expected)
    assert "Phred+64 in in" in readfix.summary
    assert parse(readfix.fix(fastq(in_phred_64(reads)), "--no-trim", "--phred", "33"))[-1].bases == reads[-1].bases


def test_qualities_that_fit_both_offsets_are_refused(readfix):
    Path("in").write_text("@a\nACGT\n+\nBBPP\n")
    readfix.refuses('run from "B" to "P", which fits Phred+33 and Phred+64', "-o", "out", "in")
    Path("in").write_text("@a\nACGT\n+\n5hhh\n")
    readfix.refuses('has the quality "5", so it is not in Phred+64', "--phred", "64", "-o", "out", "in")


def wrap(text):
    return "\n".join(textwrap.wrap(text, 37))


def test_files_as_people_save_them_give_the_clean_files_result(readfix):
    clean = fastq(BACKGROUND)
    expected = readfix.fix(clean)
    variants = {
        "Windows": "\ufeff" + clean.replace("\n", "\r\n"),
        "no last newline": clean[:-1],
        "blanks": "\n" + "\n".join(fastq([read]).replace("\n", " \t\n") for read in BACKGROUND) + "\n\n",
        "wrapped": "".join(f"@{r.name}\n{wrap(r.bases)}\n+{r.name}\n{wrap(r.qualities)}\n" for r in BACKGROUND),
        "wrapped qualities": "".join(f"@{r.name}\n{r.bases}\n+\n{wrap(r.qualities)}\n" for r in BACKGROUND),
        "padded gzip": gzip.compress(clean.encode()) + bytes(300_000),
        "gzip members": gzip.compress(clean[:1000].encode()) + gzip.compress(clean[1000:].encode()),
    }
    assert [name for name, content in variants.items() if readfix.fix(content) != expected] == []


def test_fasta(readfix):
    expected = parse(readfix.fix(fastq(replace(read, qualities="") for read in BACKGROUND)))
    fixed = readfix.fix("".join(f">{r.name}\r\n{wrap(r.bases.lower())}\r\n" for r in BACKGROUND))
    assert fixed == "".join(f">{r.name}\n{r.bases.lower()}\n" for r in expected)


def test_outputs(readfix):
    expected = readfix.fix(fastq(BACKGROUND * 3))
    result = readfix.run("--progress", "-o", "-", "in")
    assert result.stdout == expected and re.search(r"counting .*100%.*correcting .*100%", result.stderr, re.S)
    Path("link.gz").symlink_to("out")
    assert readfix.run("-q", "-o", "link.gz", "--aside", "none.gz", "in").stderr == ""
    assert gzip.decompress(Path("out").read_bytes()).decode() == expected
    assert Path("none.gz").stat().st_size and gzip.decompress(Path("none.gz").read_bytes()) == b""
    assert readfix.run("-o", "none.gz", "in").returncode == 0
    assert readfix.fix("") == "" and "warning: in holds no reads" in readfix.summary


GOOD = b"@a\nACGT\n+\n5555\n"
BAD_FILES = {
    "line 5: the file ends inside the record that starts on line 5": GOOD + b"@b",
    "line 7: the file ends inside the record that starts on line 5": GOOD + b"@b\nACGT\n+\n",
    "line 9: the file ends inside the record that starts on line 5": GOOD + b"@b\nAC\nGT\n+\n55",
    "line 8: 2 qualities for 4 bases": GOOD + b"@b\nACGT\n+\n55",
    "line 3: the file ends inside the record that starts on line 3": b">a\nACGT\n>b\n",
    "line 4: 5 qualities for 4 bases": b"@a\nACGT\n+\n55555\n",
    "line 4: 3 qualities for 4 bases": b"@a\nACGT\n+\n555\n" + GOOD,
    "line 4: 2 qualities for 4 bases": b"@a\nACGT\n+\n55\n" + GOOD,
    "line 4: 1 qualities for 9 bases": b"@a\nACGTACGTA\n+\n5\n@b\nAC\n+\n555\n",
    "line 1: this is a bzip2 file": bz2.compress(GOOD),
    "line 1: this is a BAM file": gzip.compress(b"BAM\1" + bytes(9)),
    'line 3: "5" in column 1 is not a base': b"@a\nACGT\n5555\n" + GOOD,
    'line 4: " " in column 2 is not a quality': b"@a\nACGT\n+\n5 55\n",
    "line 2: the byte 0x00 in column 3 is not a base": b">a\nAC\0T\n",
    "line 5: expected a record that starts with @": GOOD + b">b\nACGT\n",
    "line 1: expected @ or >": GOOD.decode().encode("utf-16"),
    "line 1: a carriage return": GOOD.replace(b"\n", b"\r"),
    "line 19: the read is longer than 1024 bases": b">genome\n" + (b"A" * 60 + b"\n") * 100,
    "line 2: the line is longer than 65536 bytes": b">genome\n" + b"A" * 9000000,
    "line 1: the name is longer than": b">" + b"a" * 5000 + b"\nACGT\n",
    "line 5: the gzip data is cut short": gzip.compress(GOOD)[:-4],
    "line 5: the gzip data is damaged": gzip.compress(GOOD)[:-8] + bytes(8),
    "line 9: the gzip data is damaged": gzip.compress(GOOD * 2) + GOOD,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_record_is_named_and_leaves_the_old_output(readfix, message):
    Path("in").write_bytes(BAD_FILES[message])
    Path("out").write_text(">an earlier result\nACGT\n")
    readfix.refuses(f"readfix: in, {message}", "-o", "out", "in")


def test_bad_mates_are_named(readfix):
    Path("1").write_bytes(GOOD * 2)
    Path("2").write_bytes(GOOD)
    arguments = ["-o", "o1", "-o", "o2", "1", "2"]
    readfix.refuses("1, line 5: this read has no mate, because 2 has ended", *arguments, ranks=2)
    Path("2").write_bytes(GOOD + GOOD.replace(b"@a", b"@b"))
    readfix.refuses('2, line 5: "b" is not the mate of "a" (1, line 5)', *arguments)


def test_files_that_cannot_serve_are_named(readfix):
    Path("in").write_bytes(GOOD)
    readfix.refuses("in and ./in are the same file", "-o", "./in", "in")
    readfix.refuses("out and ./out are the same file", "-o", "out", "--aside", "./out", "in")
    readfix.refuses("cannot read absent: No such file", "-o", "out", "absent")
    readfix.refuses("cannot come from a pipe", "-o", "out", "/dev/stdin")
    readfix.refuses("cannot write absent/out: No such file", "-o", "absent/out", "in")
    readfix.refuses("cannot write /dev/full: No space left", "-o", "/dev/full", "--aside", "aside", "in")


def test_only_earlier_outputs_are_overwritten(readfix):
    Path("in").write_bytes(GOOD.replace(b"@a", b"@a/2"))
    others = {
        "ledger": b"SQLite format 3\0",
        "zeros": bytes(100),
        "notes.gz": gzip.compress(b"notes\n"),
        "genome": b">chromosome\n" + b"ACGT\n" * 9,
        "bibliography": b"@article{a,\n  year = 2011,\n}\n",
    }
    for name, content in others.items():
        Path(name).write_bytes(content)
        readfix.refuses(f"{name} exists and is not an output of readfix", "-o", name, "in")
    readfix.refuses("ledger exists and is not an output", "-o", "out", "--aside", "ledger", "in")
    Path("mates").write_bytes(GOOD.replace(b"@a", b"@a/1"))
    readfix.refuses("mates holds the mates of in", "-o", "mates", "in")
    readfix.refuses("plain or as .gz, and not .bz2", "-o", "x.bz2", "in")


def test_a_filter_of_the_wrong_size_is_refused(readfix):
    Path("in").write_text(fastq(Read("r", random_bases(seed, 1000)) for seed in range(400)))
    readfix.refuses("the filter is too small for these reads", "--filter", "1MiB", "-o", "out", "in")
    readfix.refuses("Use more GPUs or a smaller --filter", "--filter", "4T", "-o", "out", "in")


def test_a_signal_leaves_no_output(readfix):
    """It waits to open the second output, a pipe that nobody reads."""
    Path("in").write_bytes(GOOD)
    run(["mkfifo", "pipe"])
    with readfix.start("-o", "out", "--aside", "pipe", "in") as process:
        assert wait_until(lambda: list(Path().glob("out.partial-*")), 60)
        process.popen.send_signal(signal.SIGTERM)
        assert process.finish().returncode != 0
    assert list(Path().glob("out*")) == []


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("moments", ["create", "create unlink"])
def test_signals_as_an_output_is_made_and_removed_leave_none(readfix, moments, in_thread):
    Path("in").write_bytes(GOOD)
    readfix.signal_at(moments, in_thread, "-o", "out", "in")
    assert list(Path().glob("out*")) == []


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_signal_never_leaves_one_mate_new_and_the_other_old(readfix, in_thread):
    for mate in "12":
        Path(f"in{mate}").write_text(fastq(BACKGROUND))
        Path(f"out{mate}").write_bytes(GOOD)
    readfix.signal_at("rename", in_thread, "-o", "out1", "-o", "out2", "in1", "in2")
    assert [len(parse(path.read_text())) for path in Path().glob("out*")] == [len(BACKGROUND)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a file of reads"),
        ("-o out 1 2", "give -o FILE once for each input"),
        ("-o a -o b 1 2 3", '"3" is one input too many'),
        ("-k 32 -o out in", '--kmer takes a number from 11 to 31, not "32"'),
        ("-f 512 -o out in", 'such as 256M or 40G, not "512"'),
        ("-f 1,5G -o out in", 'not "1,5G"'),
        ("--phred 32 -o out in", "--phred takes 33 or 64"),
        ("--fast -o out in", "--fast is not an option"),
        ("in -o", "-o needs a value"),
    ],
)
def test_misuse(arguments, message):
    result = run([READFIX, *arguments.split()])
    assert result.returncode == 2 and message in result.stderr, result
