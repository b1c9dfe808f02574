"""An interactive model or a batch job, on PyTorch. Usage: neighbours.py chat|batch

Each line of input is a start on the monotonic clock and a length in seconds, and is answered by a line of JSON."""

import json
import sys
import time
from collections.abc import Callable

import torch

SIZE = 4096
Figures = dict[str, float]


def random_matrix(rows: int = SIZE) -> torch.Tensor:
    return torch.randn(rows, SIZE, device="cuda", dtype=torch.bfloat16)


def batch() -> Callable[[float], Figures]:
    """Multiplies without a break."""
    matrix = random_matrix()

    def run(seconds: float) -> Figures:
        start, products = time.monotonic(), 0
        while not products or time.monotonic() < start + seconds:
            for _ in range(200):
                product = matrix @ matrix
            product[0, 0].item()
            products += 200
        return {"rate": products / (time.monotonic() - start)}

    return run


def chat() -> Callable[[float], Figures]:
    """Gives ten tokens, each from a graph, and then rests for 40 ms."""
    weights, first = [random_matrix() / 64 for _ in range(64)], random_matrix(1)

    def forward() -> torch.Tensor:
        state = first
        for weight in weights:
            state = state @ weight
        return state

    forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        token = forward()

    def run(seconds: float) -> Figures:
        begin = time.monotonic()
        times: list[float] = []
        while not times or time.monotonic() < begin + seconds:
            for _ in range(10):
                start = time.monotonic()
                graph.replay()
                token[0, 0].item()
                times.append(time.monotonic() - start)
            time.sleep(0.04)
        times.sort()
        busy = sum(times) / (time.monotonic() - begin)
        return {"median": times[len(times) // 2], "p99": times[len(times) * 99 // 100], "busy": busy}

    return run


def main() -> None:
    run = {"chat": chat, "batch": batch}[sys.argv[1]]()
    print(json.dumps(run(0)), flush=True)
    for line in sys.stdin:
        start, seconds = map(float, line.split())
        time.sleep(max(start - time.monotonic(), 0))
        print(json.dumps(run(seconds)), flush=True)


if __name__ == "__main__":
    main()
