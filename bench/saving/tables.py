"""Turns the raw figures of experiment.py into its tables, with what `yonder plan` predicts from the solo runs."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from report import Figures, Target
from support.harness import YONDER, run, scratch_folder
from support.routes import Failure

from saving.meter import Readings

# NVML's utilisation is that of a period of up to a second which has just ended.
LAG_SECONDS = 1.0


@dataclass(frozen=True)
class Solo:
    seconds: float
    gpu_seconds: float
    joules: float
    closed_seconds: float  # in which it would not have its own GPU open


class Report:
    def __init__(self, figures: Figures, plan_flags: list[str]) -> None:
        self.figures = figures
        self.plan_flags = plan_flags
        self.readings = Readings(figures["samples"]) if figures["samples"] else None
        self.awake = self.watts("awake")
        self.idle = min(self.watts("idle"), self.awake)
        self.solos = {name: self.read_solo(each) for name, each in figures["solos"].items()}
        self.targets: list[Target] = []

    def watts(self, state: str) -> float:
        readings = self.readings
        return min((readings.watts(*span) for span in self.figures[state]), default=0) if readings else 0

    def joules(self, start: float, end: float) -> float:
        return self.readings.joules(start, end) if self.readings else 0

    def read_solo(self, solo: Figures) -> Solo:
        start, end, pause = solo["start"], solo["end"], solo["pause_seconds"]
        busy = self.readings.busy_seconds(start, end + LAG_SECONDS) if self.readings else end - start - pause
        return Solo(
            end - start, min(busy, end - start), self.joules(start, end), 0 if solo["holds_gpu_open"] else pause
        )

    def derived_joules(self, solos: list[Solo]) -> float:
        """A GPU for each job, until the last has ended. In the solo runs, other processes had the GPU open."""
        longest = max(solo.seconds for solo in solos)
        awake_extra = self.awake - self.idle
        return sum(s.joules - awake_extra * s.closed_seconds + self.idle * (longest - s.seconds) for s in solos)

    def predict(self, solos: list[Solo], flags: Sequence[str] = ()) -> dict[str, Any]:
        path = scratch_folder() / "jobs.csv"
        rows = (
            f"0,{s.seconds:.4f},1,{s.gpu_seconds:.4f},{max(s.joules - self.awake * s.seconds, 0):.1f}" for s in solos
        )
        path.write_text("\n".join(["start,seconds,gpus,gpu_seconds,joules", *rows]))
        watts = ["--idle-watts", f"{self.idle:.2f}", "--awake-watts", f"{self.awake:.2f}"]
        result = run([YONDER, "plan", "--json", "--sizes", "1", *watts, *flags, *self.plan_flags, path])
        if result.returncode != 0:
            raise Failure(f"yonder plan: {result}")
        return json.loads(result.stdout)["plan"]["pools"][0]

    def print_solos(self) -> None:
        print(f"\n{self.figures['card']}: {self.idle:.0f} W idle, {self.awake:.0f} W while a process has it open")
        print("\nalone, local    seconds  CPU phases  GPU busy  joules")
        for name, solo in self.solos.items():
            pause, busy = self.figures["solos"][name]["pause_seconds"] / solo.seconds, solo.gpu_seconds / solo.seconds
            print(f"{name:14}{solo.seconds:9.2f}{pause:12.0%}{busy:10.0%}{solo.joules:8.0f}")

    def print_mix(self, mix: Figures) -> None:
        names, seconds = [job["name"] for job in mix["jobs"]], [job["end"] - mix["start"] for job in mix["jobs"]]
        solos, count = [self.solos[name] for name in names], len(names)
        slowdowns = [shared / solo.seconds for shared, solo in zip(seconds, solos, strict=True)]
        fairness = sum(1 / each for each in slowdowns) ** 2 / (count * sum(each**-2 for each in slowdowns))
        makespan, joules = max(seconds), self.joules(mix["start"], mix["start"] + max(seconds))
        plan, derived = self.predict(solos), self.derived_joules(solos)
        print(f"\n{f'{count} jobs':32}makespan  mean slowdown  joules")
        for label, row in {
            "a GPU each (derived)": (max(solo.seconds for solo in solos), 1, derived),
            "one GPU (measured)": (makespan, statistics.mean(slowdowns), joules),
            "one GPU (yonder plan, a model)": (plan["makespan"], plan["mean_slowdown"], plan["joules"]),
        }.items():
            print(f"  {label:30}{row[0]:6.2f} s{row[1]:15.2f}{row[2]:8.0f}")
        print("  slowdowns:", ", ".join(f"{name} {each:.2f}" for name, each in zip(names, slowdowns, strict=True)))
        saved = f"; {1 - joules / derived:.1%} less energy than with a GPU each" if derived else ""
        print(f"  Jain's index {fairness:.3f}{saved}")
        for name, measured in ("makespan", makespan), ("joules", joules):
            if measured:
                self.targets.append(
                    Target(f"plan, {name} of {count} jobs", 100 * abs(plan[name] / measured - 1), 15, "% off")
                )

    def print(self) -> None:
        self.print_solos()
        for mix in self.figures["mixes"]:
            self.print_mix(mix)
        print("", *self.targets, sep="\n")
