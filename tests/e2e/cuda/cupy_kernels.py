"""Runs CuPy's elementwise and reduction kernels and compares each result with NumPy's."""

import cupy
import numpy as np

HALF_SQUARE = cupy.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y) / 2", "half_square")
NORM = cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "length")

random = np.random.default_rng(1)
floats = random.standard_normal((123, 457), dtype=np.float32)
integers = random.integers(-1000, 1000, (123, 457))

# Each takes the array library, and the two arrays in that library.
CASES = {
    "arithmetic with broadcasting": lambda xp, f, i: f * f[0] + i,
    "functions": lambda xp, f, i: xp.tanh(xp.exp(f)),
    "integer division": lambda xp, f, i: i // 7,
    "half precision, strided": lambda xp, f, i: f.T[::2].astype(xp.float16),
    "own elementwise kernel": lambda xp, f, i: HALF_SQUARE(f, f[::-1]) if xp is cupy else (f - f[::-1]) ** 2 / 2,
    "sum of all": lambda xp, f, i: i.sum(),
    "mean of columns": lambda xp, f, i: f.mean(axis=0),
    "argmax of rows": lambda xp, f, i: f.argmax(axis=1),
    "own reduction kernel": lambda xp, f, i: NORM(f, axis=1) if xp is cupy else np.linalg.norm(f, axis=1),
}

for name, case in CASES.items():
    found = case(cupy, cupy.asarray(floats), cupy.asarray(integers)).get()
    np.testing.assert_allclose(found, case(np, floats, integers), rtol=1e-5, atol=1e-6, err_msg=name, strict=True)
    print("ok:", name)
print("all agree with NumPy")
