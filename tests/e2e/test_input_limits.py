"""The stated limits that a program can reach through CUDA's own calls."""

import sys
from pathlib import Path

PROGRAM = [sys.executable, Path(__file__).with_name("beyond_limits.py")]
OUT_OF_MEMORY, INVALID_IMAGE = 2, 200
MOST_HANDLES = 2_097_152


def test_an_image_beyond_the_limit_is_refused_by_its_header(server):
    result = server.run([*PROGRAM, "image"])
    assert result.returncode == 0 and int(result.stdout) == INVALID_IMAGE, result
    assert "limit of 1 GiB" in result.stderr and result.stats["bytes_sent"] < 10_000


def test_a_handle_beyond_the_limit_is_refused_until_one_is_destroyed(own_server):
    result = own_server.run([*PROGRAM, "handles"], timeout=120)
    assert result.returncode == 0, result
    error, count = map(int, result.stdout.split())
    assert error == OUT_OF_MEMORY and MOST_HANDLES - 10 < count <= MOST_HANDLES
    assert result.stderr.count(f"limit of {MOST_HANDLES} live handles") == 1
