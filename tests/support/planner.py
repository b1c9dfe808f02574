"""Runs `yonder plan` on a table that a test gives it."""

import json
from pathlib import Path
from typing import Any

from support.harness import YONDER, Result, run

IDEAL = ["--overhead", "0", "--switching", "0"]
HEADER = "start,seconds,gpus,busy_percent,memory,share,exclusive\n"


class Planner:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "jobs.csv"

    def attempt(self, content: str | bytes, *flags: str | Path) -> Result:
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return run([YONDER, "plan", *flags, self.path])

    def __call__(self, content: str | bytes, *flags: str | Path) -> dict[str, Any]:
        result = self.attempt(content, "--json", *flags)
        assert (result.returncode, result.stderr) == (0, ""), result
        return json.loads(result.stdout)["plan"]

    def pool(self, rows: list[str], size: int, *flags: str) -> dict[str, float]:
        """Rows may leave out their last cells."""
        text = HEADER + "".join(row + "," * (6 - row.count(",")) + "\n" for row in rows)
        (pool,) = self(text, *IDEAL, "--sizes", str(size), *flags)["pools"]
        return pool


def sources(plan: dict[str, Any]) -> dict[tuple[str, str], str]:
    return {(each["name"], each["source"]): each["value"] for each in plan["inputs"]}
