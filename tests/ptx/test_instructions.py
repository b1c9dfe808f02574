"""The CPU device's instructions against results that record.py took from a real GPU."""

import functools
import math
import re
import sys
from pathlib import Path

import pytest
import record
from forms import FAMILIES
from operands import FORMATS, decode, rows
from support.harness import CPU_DRIVER, run, sanitizer_environment

HERE = Path(__file__).parent


@functools.cache
def expected():
    return record.read(HERE / "recording.xz")[1]


def parts(kind, bits):
    return [(kind[:-2], bits & 0xFFFF), (kind[:-2], bits >> 16)] if kind.endswith("x2") else [(kind, bits)]


def is_nan(kind, bits):
    return kind in FORMATS and math.isnan(decode(kind, bits))


def is_near(code, kind, ours, theirs):
    """For the instructions that PTX defines only within a bound."""
    operation = code.partition(".")[0]
    last_places = 2**32 if code.endswith("ftz.f64 d, a") else 2 if kind == "f32" else 1
    absolute = {"sin": 2**-20, "cos": 2**-20, "lg2": 2**-22}.get(operation, 0)
    relative = 2**-11 if operation == "tanh" else 0
    values = decode(kind, ours), decode(kind, theirs)
    return abs(ours - theirs) <= last_places or math.isclose(*values, rel_tol=relative, abs_tol=absolute)


def agree(code, kind, ours, theirs):
    """Bit for bit, but for the differences that docs/cpu-ptx.md lists."""
    if ours == theirs or (is_nan(kind, ours) and is_nan(kind, theirs)):
        return True
    if ".approx" in code or ".full" in code:
        return is_near(code, kind, ours, theirs)
    rounds_to_normal = code.startswith(("mul.r", "fma.r", "cvt.r")) and ".ftz" in code and kind in FORMATS
    return rounds_to_normal and decode(kind, theirs) == 0 and ours == theirs | 1 << FORMATS[kind][1]


def gpu_contradicts_ptx(code, row):
    """PTX gives vadd's sum 33 bits. The GPU's is cut to 32, with a sign."""
    match = re.match(r"vadd\.(?:u32\.(u)32\.(u)32\.sat|\w+\.(.)32\.(.)32\.m(?:in|ax))", code)
    if not match:
        return False
    signs = filter(None, match.groups())
    total = sum(bits - (sign == "s") * (bits >> 31 << 32) for sign, bits in zip(signs, row, strict=False))
    return not -(2**31) <= total < 2**31


def differences(form, results):
    for row, ours, theirs in zip(rows(form.inputs), results, expected()[record.identify(form)], strict=True):
        if ours == theirs or gpu_contradicts_ptx(form.code, row):
            continue
        pairs = zip(parts(form.result, ours), parts(form.result, theirs), strict=True)
        if not all(agree(form.code, kind, a, b) for (kind, a), (_, b) in pairs):
            yield f"{form.code} of {', '.join(map(hex, row))}: {ours:#x}, not {theirs:#x}"


def test_the_recording_is_of_these_forms_on_a_gpu():
    device, results = record.read(HERE / "recording.xz")
    assert device.startswith("NVIDIA")
    assert set(results) == {record.identify(form) for family in FAMILIES.values() for form in family}


@pytest.mark.parametrize("family", FAMILIES)
def test_results_are_the_gpus(family, tmp_path):
    output = tmp_path / "results.xz"
    result = run([sys.executable, HERE / "record.py", output, CPU_DRIVER, family], sanitizer_environment(), 300)
    assert result.returncode == 0, result
    results = record.read(output)[1]
    wrong = [list(differences(form, results[record.identify(form)])) for form in FAMILIES[family]]
    assert not any(wrong), "\n".join(f"{lines[0]} ({len(lines)} cases)" for lines in wrong if lines)
