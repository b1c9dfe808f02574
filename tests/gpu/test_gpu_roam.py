"""A job that roams between the GPU and the CPU device."""

import contextlib

from support import roaming


def test_a_job_with_phases_moves_both_ways_and_keeps_its_result(tmp_path):
    """The configured power counts only until a counter has measured it. The CPU device's is as high as the GPU's idle
    power, so that the job leaves only while it hardly works."""
    with contextlib.ExitStack() as stack:
        pair = roaming.Pair(stack, tmp_path, "--idle-watts 100 --watts 400", "--idle-watts 0 --watts 100", is_real=True)
        roaming.check_both_ways(pair, 1 << 22)
