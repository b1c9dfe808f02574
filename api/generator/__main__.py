"""python -m generator CUDA_INCLUDE OUTPUT, run in api/."""

import argparse
import sys
from pathlib import Path

from . import coverage, tables, thunks
from .header import Header, read_versions
from .spec import SpecError, read_spec

API = Path(__file__).resolve().parent.parent


def generate(cuda_include: Path, output: Path) -> None:
    header = Header(API / "protocol.h", [cuda_include])
    spec = read_spec(API / "spec")
    if missing := [e.name for e in spec.entries.values() if not e.reason and e.name not in header.functions]:
        raise SpecError(
            f"{cuda_include} does not declare {', '.join(missing)}. Run `make setup`, which fetches newer ones."
        )
    files = {
        "opcodes.h": tables.write_opcodes(spec),
        "calls.c": tables.write_tables(header, spec) + thunks.write_error_names(header),
        "remote.h": thunks.write_remote_header(header, spec),
        "submit.h": thunks.write_submit_header(header, spec),
        "client.h": thunks.write_client_header(header, spec),
        "client.c": thunks.write_client(header, spec, read_versions(cuda_include / "cudaTypedefs.h")),
        "driver.h": thunks.write_driver_header(header, spec),
        "worker.h": thunks.write_worker_header(header, spec),
        "worker.c": thunks.write_worker(header, spec),
        "coverage.md": coverage.write_coverage(header, spec),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (output / name).write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuda_include", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    try:
        generate(options.cuda_include, options.output)
    except SpecError as error:
        sys.exit(f"api: {error}")


if __name__ == "__main__":
    main()
