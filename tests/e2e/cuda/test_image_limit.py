"""The limit on an image. That on handles takes longer to reach, and is in tests/long."""

import sys
from pathlib import Path

INVALID_IMAGE = 200


def test_an_image_beyond_the_limit_is_refused_by_its_header(server):
    result = server.run([sys.executable, Path(__file__).with_name("beyond_limits.py"), "image"])
    assert result.returncode == 0 and int(result.stdout) == INVALID_IMAGE, result
    assert "limit of 1 GiB" in result.stderr and result.stats["bytes_sent"] < 10_000
