"""Samples the GPU's own counter of energy, and its utilisation, for experiment.py."""

import bisect
import itertools
import threading
import time
from dataclasses import dataclass

PERIOD_SECONDS = 0.05

# A moment, the joules so far, and the part of the time in which a kernel has lately run.
Sample = tuple[float, float, float]


class Meter(threading.Thread):
    def __init__(self) -> None:
        import pynvml

        super().__init__(daemon=True)
        pynvml.nvmlInit()
        self._nvml, self._device = pynvml, pynvml.nvmlDeviceGetHandleByIndex(0)
        self.samples = [self._read()]
        self.start()

    def _read(self) -> Sample:
        joules = self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._device) / 1e3
        return time.monotonic(), joules, self._nvml.nvmlDeviceGetUtilizationRates(self._device).gpu / 100

    def run(self) -> None:
        while True:
            time.sleep(PERIOD_SECONDS)
            try:
                self.samples.append(self._read())
            except self._nvml.NVMLError as error:
                print(f"a reading of the GPU failed: {error}", flush=True)


@dataclass
class Readings:
    samples: list[Sample]

    def __post_init__(self) -> None:
        # The counter moves only about ten times a second.
        self._moves = [next(same) for _, same in itertools.groupby(self.samples, lambda sample: sample[1])]

    def _counter(self, moment: float) -> float:
        after = min(max(bisect.bisect(self._moves, moment, key=lambda sample: sample[0]), 1), len(self._moves) - 1)
        (start, first, _), (end, last, _) = self._moves[after - 1 : after + 1]
        return first + (last - first) * (moment - start) / (end - start)

    def joules(self, start: float, end: float) -> float:
        return self._counter(end) - self._counter(start)

    def watts(self, start: float, end: float) -> float:
        return self.joules(start, end) / (end - start)

    def busy_seconds(self, start: float, end: float) -> float:
        return sum((b[0] - a[0]) * b[2] for a, b in itertools.pairwise(self.samples) if start < b[0] <= end)
