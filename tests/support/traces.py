"""Reads a trace from `yonder run --profile`, and holds it to the description of the Trace Event Format."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

Event = dict[str, Any]

WORK = ("kernel", "copy", "memset", "graph")
# Beside those that every event has.
FIELDS = {"X": {"dur"}, "i": {"s"}, "C": {"args"}, "M": {"args"}, "s": {"id"}, "f": {"id", "bp"}}
FIELDS |= {"b": {"id2"}, "e": {"id2"}}


def begin(event: Event) -> int:
    """In nanoseconds, where sums are exact."""
    return round(event["ts"] * 1000)


def end(event: Event) -> int:
    return begin(event) + round(event["dur"] * 1000)


def track(event: Event) -> tuple[int, int]:
    return event["pid"], event["tid"]


class Trace:
    def __init__(self, path: Path) -> None:
        whole = json.loads(path.read_bytes().decode())
        self.counts: dict[str, int] = whole["otherData"]
        self.events: list[Event] = whole["traceEvents"]
        self.processes = {e["pid"]: e["args"]["name"] for e in self.of("__metadata", "process_name")}
        self.threads = {track(e): e["args"]["name"] for e in self.of("__metadata", "thread_name")}
        self._check_fields()
        self._check_nesting()
        self.arrows = self._bind_arrows()

    def of(self, category: str, name: str | None = None) -> list[Event]:
        return [event for event in self.events if event["cat"] == category and name in (None, event["name"])]

    def names(self, category: str) -> Counter[str]:
        return Counter(event["name"] for event in self.of(category))

    def _check_fields(self) -> None:
        for event in self.events:
            assert {"name", "cat", "pid", "tid", "ts", *FIELDS[event["ph"]]} <= event.keys(), event
            assert event["ts"] >= 0 and event.get("dur", 0) >= 0 and event["pid"] in self.processes, event
        ends = [Counter((e["pid"], e["id2"]["local"]) for e in self.events if e["ph"] == phase) for phase in "be"]
        assert ends[0] == ends[1]

    def _check_nesting(self) -> None:
        """Slices of one thread lie either apart or within each other."""
        stacks = defaultdict(list[Event])
        for event in sorted((e for e in self.events if e["ph"] == "X"), key=lambda e: (begin(e), -end(e))):
            stack = stacks[track(event)]
            while stack and end(stack[-1]) <= begin(event):
                stack.pop()
            assert not stack or end(event) <= end(stack[-1]), (stack[-1], event)
            stack.append(event)

    def _bind_arrows(self) -> list[tuple[Event, Event]]:
        """Each arrow as its call and its work."""
        slices = {(track(e), begin(e)): e for e in self.events if e["cat"] in ("call", *WORK)}
        starts, ends = ({e["id"]: e for e in self.events if e["ph"] == phase} for phase in "sf")
        assert starts.keys() == ends.keys()
        arrows = [(slices[track(starts[n]), begin(starts[n])], slices[track(ends[n]), begin(ends[n])]) for n in starts]
        assert all(call["args"]["call"] == work["args"]["call"] for call, work in arrows)
        return arrows
