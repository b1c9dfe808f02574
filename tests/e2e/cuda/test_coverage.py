"""The client's exports against the specification."""

import re
import subprocess

from support.harness import BUILD, CLIENT_LIB


def coverage():
    return (BUILD / "generated/coverage.md").read_text()


def without_variants(names):
    return {re.sub(r"_pt(sz|ds)$", "", name) for name in names}


def test_every_function_of_the_header_has_a_class():
    assert "| unknown | 0 |" in coverage(), coverage().partition("## Unknown")[2]


def test_the_client_exports_the_driver_api_and_nothing_else():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", CLIENT_LIB / "libcuda.so.1"], text=True)
    listed = re.findall(r"^\| `(\w+)`", coverage(), re.MULTILINE)
    assert without_variants(listing.split()) == without_variants(listed)
