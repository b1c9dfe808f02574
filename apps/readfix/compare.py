#!/usr/bin/env python3
"""Compares readfix with Lighter on reads that dwgsim simulates from E. coli K-12 MG1655, and prints a table.

It then times 4 ranks on the local GPU and through Yonder. It needs Debian's dwgsim, lighter and ragout-examples. The
exit status tells whether everything ran and gave the same output, not whether the targets were met.
"""

import argparse
import contextlib
import gzip
import hashlib
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from accuracy import Accuracy, reverse_complement, score

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from report import Target
from support import gpu
from support.harness import BUILD, YONDER, Command, Server, keygen, run, sanitizer_environment, scratch_folder
from support.outputs import figures_file
from support.routes import Failure

GENOME = "/usr/share/doc/ragout/examples/E.Coli/references/MG1655-K12.fasta.gz"
COVERAGE, ERROR_RATE, RANKS = 30, 0.015, 4
SAMPLE_BASES = 20000
# Lighter's best gain among the odd values from 15 to 25.
LIGHTER_K = {36: 15, 100: 19}
# Open MPI on one machine.
MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
CORES = len(os.sched_getaffinity(0))


def simulate(genome: bytes, length: int) -> Path:
    """A run of dwgsim for each unit of coverage, so that the reads do not depend on the number of cores."""
    reference, reads = (scratch_folder() / name for name in ("genome.fa", "reads.fq"))
    reference.write_bytes(b">genome\n" + genome + b"\n")

    def part(seed: int) -> bytes:
        flags = f"-e {ERROR_RATE} -1 {length} -2 0 -r 0 -y 0 -C 1 -z {seed} -o 1".split()
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["dwgsim", *flags, reference, f"{folder}/part"], check=True, capture_output=True)
            return gzip.decompress(Path(folder, "part.bwa.read1.fastq.gz").read_bytes())

    with ThreadPoolExecutor(CORES) as pool, reads.open("wb") as file:
        file.writelines(pool.map(part, range(1, COVERAGE + 1)))
    return reads


def lines(path: Path, index: int, records: range) -> list[bytes]:
    """That line of each of the records."""
    with path.open("rb") as file:
        return [line.rstrip() for line in itertools.islice(file, 4 * records.start + index, 4 * records.stop, 4)]


def true_read(genome: bytes, name: bytes, length: int) -> bytes:
    """dwgsim names a read CONTIG_POSITION_MATEPOSITION_STRAND_..."""
    _, position, _, strand, _ = name.split(b"_", 4)
    bases = genome[int(position) - 1 : int(position) - 1 + length]
    return reverse_complement(bases) if strand == b"1" else bases


def score_part(genome: bytes, reads: Path, outputs: list[Path], records: range) -> list[Accuracy]:
    given = lines(reads, 1, records)
    truth = [true_read(genome, name, len(given[0])) for name in lines(reads, 0, records)]
    return [score(truth, given, lines(output, 1, records)) for output in outputs]


def score_all(genome: bytes, reads: Path, outputs: list[Path]) -> list[Accuracy]:
    with reads.open("rb") as file:
        count = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) // 4
    step = count // min(CORES, 8) + 1
    with ProcessPoolExecutor(min(CORES, 8)) as pool:
        parts = [pool.submit(score_part, genome, reads, outputs, range(i, i + step)) for i in range(0, count, step)]
    by_output = zip(*(part.result() for part in parts), strict=True)
    return [Accuracy(*map(sum, zip(*map(astuple, each), strict=True))) for each in by_output]


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Comparison:
    def __init__(self, options: argparse.Namespace, server: Server, genome: bytes) -> None:
        self.options = options
        self.genome = genome
        self.began = time.monotonic()
        environment = ["env", *(f"{name}={value}" for name, value in sanitizer_environment().items())]
        client: Command = [*environment, YONDER, "run", "--server", server.address, "--key", server.key]
        self.remote: Command = [*gpu.hiding_prefix(), *client, "--transport", options.transport, "--"]
        self.local: Command = [*client, "--"] if options.rehearse else []
        self.on_cpu_device: Command = [*environment, YONDER, "run", "--device", "cpu", "--"]
        self.targets: list[Target] = []
        self.failures: list[str] = []
        card = "no GPU (a rehearsal)" if options.rehearse else gpu.query("name")
        self.figures: dict[str, Any] = {"version": 1, "card": card, "cores": CORES, "failures": self.failures}

    def progress(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", flush=True)
        if self.options.json:
            self.options.json.write_text(json.dumps(self.figures, indent=1) + "\n")

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """One part's failure costs no other part's figures."""
        try:
            yield
        except (Failure, ValueError) as failure:
            self.failures.append(f"{name}: {failure}")
            self.progress(f"FAILED: {self.failures[-1]}")

    def time(self, command: Command) -> float:
        start = time.monotonic()
        result = run(command, timeout=self.options.timeout)
        seconds = time.monotonic() - start
        if result.returncode:
            raise Failure(f"{shlex.join(map(str, command))}: {result}")
        return seconds

    def fix(self, launcher: Command, reads: Path, output: Path, small: bool = False) -> float:
        output.unlink(missing_ok=True)
        flags = ["--filter", "8M"] if small or self.options.rehearse else []
        return self.time([*launcher, BUILD / "bin/readfix", *flags, "--no-trim", "-o", output, reads])

    def compare_devices(self) -> None:
        with self.attempt("the CPU device"):
            reads = simulate(self.genome[:SAMPLE_BASES], 100)
            outputs = [reads.with_name(name) for name in ("gpu.fq", "cpu.fq")]
            for launcher, output in zip((self.local, self.on_cpu_device), outputs, strict=True):
                self.fix(launcher, reads, output, small=True)
            if not digest(reads) != digest(outputs[0]) == digest(outputs[1]):
                raise Failure("the output for a sample is not the GPU's, or nothing was corrected")
            self.progress("the CPU device gives the same output for a sample")

    def compare_tools(self, length: int, reads: Path) -> None:
        outputs = {"readfix": reads.with_name("fixed.fq"), "lighter": reads.with_suffix(".cor.fq")}
        lighter: Command = ["lighter", "-r", reads, "-od", reads.parent, "-t", str(CORES)]
        seconds = {
            "readfix": self.fix(self.local, reads, outputs["readfix"]),
            "lighter": self.time([*lighter, "-k", str(LIGHTER_K[length]), str(len(self.genome)), str(7 / COVERAGE)]),
        }
        scores = dict(zip(outputs, score_all(self.genome, reads, list(outputs.values())), strict=True))
        outputs["lighter"].unlink()
        self.figures[f"length {length}"] = {name: {"seconds": seconds[name], **asdict(scores[name])} for name in scores}
        for name, found in scores.items():
            rates = f"sensitivity {found.sensitivity:.2%}, precision {found.precision:.2%}, gain {found.gain:.2%}"
            self.progress(f"length {length:3}, {name}: {seconds[name]:5.2f} s, {rates}")
        lead, speedup = 100 * (scores["readfix"].gain - scores["lighter"].gain), seconds["lighter"] / seconds["readfix"]
        self.targets.append(Target(f"gain, length {length}", lead, -2, "points above Lighter's", at_least=True))
        self.targets.append(Target(f"speed, length {length}", speedup, 2, "x Lighter's", at_least=True))

    def compare_routes(self, reads: Path) -> None:
        alone, output = reads.with_name("fixed.fq"), reads.with_name("ranks.fq")
        if not alone.exists():
            self.fix(self.local, reads, alone)
        expected = digest(alone)
        launchers = {"local": self.local, "remote": self.remote}
        seconds = self.figures["ranks"] = {name: list[float]() for name in launchers}
        for _, (name, launcher) in itertools.product(range(self.options.runs), launchers.items()):
            seconds[name].append(self.fix([*MPIRUN, "-n", str(RANKS), *launcher], reads, output))
            if digest(output) != expected:
                raise Failure(f"the output of {RANKS} {name} ranks differs from that of one")
        for name, times in seconds.items():
            self.progress(f"{RANKS} ranks, {name}: {', '.join(f'{each:.2f}' for each in times)} s, the same output")
        ratio = statistics.median(seconds["remote"]) / statistics.median(seconds["local"])
        self.targets.append(Target(f"{RANKS} ranks over {self.options.transport}", ratio, 1.15, "x local"))

    def run(self) -> None:
        hidden = "cannot open the GPU" if gpu.hiding_prefix() else "are NOT kept from the GPU"
        self.progress(f"{self.figures['card']}; {CORES} cores; remote ranks {hidden}")
        with ThreadPoolExecutor() as pool:
            sample = pool.submit(self.compare_devices)
            reads = {length: simulate(self.genome, length) for length in self.options.lengths}
            sample.result()
        self.progress("the reads are simulated")
        for length in [] if self.options.no_lighter else reads:
            with self.attempt(f"length {length}"):
                self.compare_tools(length, reads[length])
        with self.attempt("ranks"):
            self.compare_routes(reads[max(reads)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genome", type=Path, default=GENOME, help="a gzipped FASTA file of one sequence")
    parser.add_argument("--lengths", type=int, nargs="+", choices=LIGHTER_K, default=list(LIGHTER_K))
    parser.add_argument("--no-lighter", action="store_true", help="time the ranks alone")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10), help="of the ranks, on the longest reads")
    parser.add_argument("--transport", default="tcp", help="of the remote ranks (default: tcp, with TLS)")
    parser.add_argument("--serve", default="", metavar="FLAGS", help="more flags for the server, as --serve='--x y'")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each run")
    parser.add_argument(
        "--json", type=figures_file("card", "cores"), metavar="FILE", help="also write the figures here"
    )
    parser.add_argument("--rehearse", action="store_true", help="try this script without a GPU, on a tiny genome")
    options = parser.parse_args()
    needs = {tool: shutil.which(tool) for tool in ("dwgsim", "lighter")} | {options.genome: options.genome.exists()}
    if missing := [str(name) for name, found in needs.items() if not found]:
        parser.error(f"missing: {', '.join(missing)}. Run: apt-get install dwgsim lighter ragout-examples")
    if not options.rehearse and not gpu.present():
        parser.error("this machine has no NVIDIA GPU. Run on one that has, or use --rehearse.")
    return options


def main() -> int:
    options = parse_options()
    genome = b"".join(gzip.decompress(options.genome.read_bytes()).splitlines()[1:]).upper()
    flags = ["--device", "cpu" if options.rehearse else "gpu", *shlex.split(options.serve)]
    with Server(keygen(scratch_folder() / "bench.key"), *flags) as server:
        comparison = Comparison(options, server, genome[:SAMPLE_BASES] if options.rehearse else genome)
        comparison.run()
    print(*comparison.targets, sep="\n")
    return bool(comparison.failures)


if __name__ == "__main__":
    sys.exit(main())
