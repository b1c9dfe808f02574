"""The table of `experiment.py --swap`: swapping against queueing, each beside what `yonder plan` predicts."""

import statistics

from report import Figures

from saving.tables import Report


class OvercommitReport(Report):
    def predict_way(self, way: str, count: int) -> Figures:
        """The solo run was through Yonder, so its time has the overhead in it."""
        sizes, pause = self.figures["sizes"], self.figures["solos"]["resident"]["pause_seconds"]
        flags = ["--overhead", "0", "--gpu-memory", f"{sizes['card']}M", "--job-memory", f"{sizes['reservation']}M"]
        flags += ["--swap", f"{sizes['swap'] if way == 'swapping' else 0}M", "--pause", f"{pause:.3f}"]
        return self.predict([self.solos["resident"]] * count, flags)

    def print_way(self, way: str, mix: Figures) -> tuple[float, float]:
        """Returns the makespan and the joules."""
        start, jobs = mix["start"], mix["jobs"]
        seconds = [job["end"] - start for job in jobs]
        makespan, joules = max(seconds), self.joules(start, start + max(seconds))
        wait = statistics.mean(job["began"] - start for job in jobs)
        slowdown = statistics.mean(seconds) / self.solos["resident"].seconds
        plan = self.predict_way(way, len(jobs))
        predicted = plan["makespan"], plan["mean_wait"], plan["mean_slowdown"], plan["joules"], plan.get("swaps", 0)
        for source, row in ("measured", (makespan, wait, slowdown, joules, mix["swaps"])), ("yonder plan", predicted):
            print(f"  {f'{way} ({source})':24}{row[0]:8.2f} s{row[1]:9.2f} s{row[2]:15.2f}{row[3]:8.0f}{row[4]:7.0f}")
        return makespan, joules

    def print(self) -> None:
        if not self.solos:
            return
        sizes = self.figures["sizes"]
        self.print_solos()
        print(f"\nJobs of {sizes['job']} MiB on a card of {sizes['card']} MiB, with a swap-size of {sizes['swap']} MiB")
        print(f"{'':28}makespan  mean wait  mean slowdown  joules  swaps")
        ways = {way: self.print_way(way, mix) for way, mix in self.figures["ways"].items()}
        if len(ways) == 2:
            (queued_seconds, queued_joules), (seconds, joules) = ways["queueing"], ways["swapping"]
            energy = f" and {joules / queued_joules:.2f} times the energy" if queued_joules else ""
            print(f"  Swapping takes {seconds / queued_seconds:.2f} times the time{energy} of queueing")
