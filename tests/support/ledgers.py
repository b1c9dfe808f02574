"""Ledgers with many leases."""

import contextlib
import sqlite3
from pathlib import Path

from support.harness import Server

FILL = """
    PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000;
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {leases})
    INSERT INTO leases (id, tenant, program, job, device, gpus, memory, share, exclusive, latency, started, ended,
                        processes, status, user)
    SELECT i, 'tenant' || (i % 20), 'train', 'job' || (i % 1000), 'H100', 1, 1 << 30, 0, 0, 0, 1.7e9 + 8 * i,
           1.7e9 + 8 * i + 60, 1, 0, 'user' || (i % 200) FROM n;
    INSERT INTO usage SELECT id, CAST(started / 3600 AS INTEGER) * 3600, 60, 30, 1000, 1000, 10, 9000, 0 FROM leases;
"""


def make_ledger(path: Path, key: Path, leases: int) -> Path:
    """Has a server create the file, and adds leases of a minute each, 8 seconds apart, from 20 tenants."""
    with Server(key, "--device", "cpu", "--warm", "0", "--ledger", str(path)):
        pass
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        ledger.executescript(FILL.format(leases=leases))
    return path
