#!/usr/bin/env python3
"""Draws each workload's time, as a multiple of the local time, against the delay added to the round trip."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path

from report import Figures
from support.outputs import output_file

TITLES = {
    "gpt2_generate": "GPT-2 generate",
    "gpt2_train": "GPT-2 training",
    "resnet": "ResNet-50 training",
    "matmul": "bf16 matrix products",
}
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 380, 64, 500, 56, 324
LABEL_HEIGHT = 16

Series = dict[str, list[tuple[int, float]]]

OPENING = (
    f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
    ' font-family="sans-serif" font-size="13">'
)


def read_series(figures: Figures) -> Series:
    """The run with no relay stands at 0."""
    labels = {0: "remote", **{delay: f"+{delay} us" for delay in figures["delays"] if delay}}
    series = {}
    for name, workload in figures["workloads"].items():
        seconds = workload["seconds"]
        if len(labels) > 1 and "results" in workload and all(label in seconds for label in labels.values()):
            series[TITLES.get(name, name)] = [(x, seconds[label] / seconds["local"]) for x, label in labels.items()]
    return series


def round_ticks(low: float, high: float) -> list[float]:
    """Up to seven round numbers that enclose the range."""
    rough = max(high - low, 0.05) / 5
    step = next(step for m in (1, 2, 5, 10) if (step := m * 10 ** math.floor(math.log10(rough))) >= rough)
    return [i * step for i in range(math.floor(low / step), math.floor(high / step) + 2)]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def draw(series: Series, card: str) -> str:
    delays = [delay for delay, _ in next(iter(series.values()))]
    ratios = [1, *(ratio for points in series.values() for _, ratio in points)]
    ticks = round_ticks(min(ratios), max(ratios))

    def x_of(delay: int) -> float:
        """The delays span orders of magnitude, so they stand at even steps."""
        return LEFT + (RIGHT - LEFT) * delays.index(delay) / (len(delays) - 1)

    def y_of(ratio: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (ratio - ticks[0]) / (ticks[-1] - ticks[0])

    parts = [
        OPENING,
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 28, f"Time of a step through Yonder, as a multiple of the local time ({card})", "start"),
        text((LEFT + RIGHT) / 2, HEIGHT - 14, "microseconds added to the round trip"),
        *(text(x_of(delay), BOTTOM + 20, str(delay)) for delay in delays),
    ]
    for tick in ticks:
        parts.append(f'<path d="M{LEFT} {y_of(tick):.1f}H{RIGHT}" stroke="#e5e5e5"/>')
        parts.append(text(LEFT - 8, y_of(tick) + 4, f"{tick:.2f}", "end"))
    parts.append(f'<path d="M{LEFT} {y_of(1):.1f}H{RIGHT}" stroke="#333" stroke-dasharray="4 4"/>')
    label_y = 0.0
    for name, points in sorted(series.items(), key=lambda pair: -pair[1][-1][1]):
        colour = COLOURS[list(series).index(name) % len(COLOURS)]
        places = [(f"{x_of(delay):.1f}", f"{y_of(ratio):.1f}") for delay, ratio in points]
        line = " ".join(map(",".join, places))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places)
        label_y = max(y_of(points[-1][1]) + 4, label_y + LABEL_HEIGHT)
        parts.append(text(RIGHT + 12, label_y, f"{name}, {points[-1][1]:.2f}", "start", colour))
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="what run.py --json wrote")
    chart = output_file("such a chart", lambda start: start.startswith(OPENING.encode()))
    parser.add_argument("chart", type=chart, help="the SVG file to write")
    options = parser.parse_args()
    try:
        figures = json.loads(options.figures.read_bytes())
        series = read_series(figures)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"chart.py: cannot read {options.figures} as the figures of run.py --json: {error}")
    if not series:
        sys.exit(f"chart.py: {options.figures} has no workload timed with a delay. Run run.py with --delays.")
    options.chart.write_text(draw(series, figures["card"]))


if __name__ == "__main__":
    main()
