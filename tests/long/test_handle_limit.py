"""The limit on a process's live handles."""

import sys

from support.harness import ROOT, Server

OUT_OF_MEMORY, MOST_HANDLES = 2, 2_097_152


def test_a_handle_beyond_the_limit_is_refused_until_one_is_destroyed(key):
    with Server(key, "--device", "cpu") as server:
        result = server.run([sys.executable, ROOT / "tests/e2e/cuda/beyond_limits.py", "handles"], timeout=300)
    assert result.returncode == 0, result
    error, count = map(int, result.stdout.split())
    assert error == OUT_OF_MEMORY and MOST_HANDLES - 10 < count <= MOST_HANDLES
    assert result.stderr.count(f"limit of {MOST_HANDLES} live handles") == 1
