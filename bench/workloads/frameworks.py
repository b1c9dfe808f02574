"""The framework workloads. Usage: workloads.py NAME gpu|cpu

Each function sets one up and returns its step, which ends by waiting for the numbers that it returns. With `cpu` the
sizes are tiny and the frameworks' own CPU back ends do the work, to try this file without a GPU.

A workload, here or in C, warms up and then runs as many steps as each line of its input says. After the warm-up and
after each line it prints one line of JSON: the `steps`, their median `seconds`, and all their `results`.
"""

import contextlib
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Step = Callable[[], list[float]]
ON_GPU = sys.argv[2:] != ["cpu"]
DEVICE = "cuda" if ON_GPU else "cpu"
WARM_UP_STEPS = 4


def size(full: int, tiny: int) -> int:
    return full if ON_GPU else tiny


def seeded_torch() -> Any:
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(2)
    torch.backends.cudnn.deterministic = True
    return torch


def training_step(torch: Any, optimizer: Any, compute_loss: Callable[[], Any]) -> Step:
    def step() -> list[float]:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = compute_loss()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return [loss.item()]

    return step


def matmul() -> Step:
    torch = seeded_torch()
    n = size(8192, 32)
    a, b = (torch.randn(n, n, device=DEVICE, dtype=torch.bfloat16) for _ in range(2))
    b /= n**0.5

    def step() -> list[float]:
        product = a
        for _ in range(8):
            product = product @ b
        return [product.diagonal().double().abs().sum().item()]

    return step


def resnet() -> Step:
    torch = seeded_torch()
    import torchvision

    with torch.device(DEVICE):
        model = torchvision.models.resnet50().to(memory_format=torch.channels_last)
    batch, side = size(64, 2), size(224, 32)
    pool = [(torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))) for _ in range(3)]

    def compute_loss() -> Any:
        pool.append(pool.pop(0))
        images, labels = ((part.pin_memory() if ON_GPU else part).to(DEVICE, non_blocking=True) for part in pool[0])
        return torch.nn.functional.cross_entropy(model(images.to(memory_format=torch.channels_last)), labels)

    return training_step(torch, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9), compute_loss)


def gpt2(torch: Any) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device(DEVICE):
        return GPT2LMHeadModel(GPT2Config(n_layer=size(12, 1), n_embd=size(768, 24)))


def gpt2_train() -> Step:
    torch = seeded_torch()
    # The backward pass of attention adds in no fixed order otherwise.
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    model = gpt2(torch).train()
    tokens = torch.randint(50257, (8, size(512, 8)), device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return training_step(torch, optimizer, lambda: model(tokens, labels=tokens).loss)


def gpt2_generate() -> Step:
    torch = seeded_torch()
    model = gpt2(torch).eval().to(torch.bfloat16)

    def step() -> list[float]:
        prompt = torch.randint(50000, (1, 32), device=DEVICE)
        options = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": False, "pad_token_id": 50256}
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)[0, 32:].tolist()

    return step


def perceptron(torch: Any, layers: int) -> Any:
    width = size(1024, 16)
    parts = [(torch.nn.Linear(width, width), torch.nn.LayerNorm(width), torch.nn.GELU()) for _ in range(layers)]
    return torch.nn.Sequential(*(part for layer in parts for part in layer)).to(DEVICE)


def graph() -> Step:
    torch = seeded_torch()
    model = perceptron(torch, 8).to(torch.bfloat16).requires_grad_(False)
    state = torch.randn(64, size(1024, 16), device=DEVICE, dtype=torch.bfloat16)
    total = torch.zeros((), device=DEVICE)

    def advance() -> None:
        state.copy_(model(state))
        total.add_(state.float().mean())

    advance()
    if ON_GPU:
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            advance()

    def step() -> list[float]:
        (captured.replay if ON_GPU else advance)()
        return [total.item()]

    return step


def compiled() -> Step:
    torch = seeded_torch()
    model = torch.compile(perceptron(torch, 2), backend="inductor" if ON_GPU else "aot_eager")
    inputs, targets = torch.randn(2, size(4096, 4), size(1024, 16), device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return training_step(torch, optimizer, lambda: (model(inputs) - targets).square().mean())


def cupy() -> Step:
    import numpy

    if ON_GPU:
        import cupy as xp
        from cupyx.scipy import sparse
    else:
        import numpy as xp
        from scipy import sparse
    n = size(1024, 16)
    random = numpy.random.default_rng(0)
    values = random.standard_normal((n, n))
    dense = xp.asarray(values + n * numpy.eye(n))
    thin = sparse.csr_matrix(xp.asarray(values * (abs(values) > 2)))
    vector = xp.asarray(random.standard_normal(n))

    def step() -> list[float]:
        solved = xp.linalg.solve(dense, vector)
        spectrum = xp.abs(xp.fft.fft(thin @ solved))
        vector[:] = xp.roll(vector, 1)
        return xp.stack([solved.sum(), spectrum.sum()]).tolist()

    return step


def jax_train() -> Step:
    import jax
    import jax.numpy as jnp

    if jax.default_backend() != ("gpu" if ON_GPU else "cpu"):
        sys.exit(f"JAX chose the back end {jax.default_backend()}")
    width = size(1024, 16)
    *keys, data_key = jax.random.split(jax.random.key(0), 7)
    weights = [jax.random.normal(key, (width, width)) / width**0.5 for key in keys]
    data = jax.random.normal(data_key, (2, size(512, 4), width))

    def compute_loss(layers: Any, batch: Any) -> Any:
        x = batch[0].astype(jnp.bfloat16)
        for layer in layers:
            x = jnp.tanh(x @ layer.astype(jnp.bfloat16))
        return jnp.mean((x.astype(jnp.float32) - batch[1]) ** 2)

    @jax.jit
    def update(layers: Any, batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(compute_loss)(layers, batch)
        return [layer - 0.1 * gradient for layer, gradient in zip(layers, gradients, strict=True)], loss

    def step() -> list[float]:
        weights[:], loss = update(weights, data)
        return [float(loss)]

    return step


def run_steps(step: Step, count: int) -> dict[str, Any]:
    times, results = [], []
    for _ in range(count):
        start = time.perf_counter()
        results += step()
        times.append(time.perf_counter() - start)
    return {"steps": count, "seconds": statistics.median(times), "results": results}


def main() -> None:
    step = globals()[sys.argv[1]]()
    warm_up = run_steps(step, WARM_UP_STEPS)
    with contextlib.ExitStack() as stack:
        if ON_GPU:
            # Yonder's statistics cover what lies between these two calls.
            driver = ctypes.CDLL("libcuda.so.1")
            driver.cuProfilerStart()
            stack.callback(driver.cuProfilerStop)
        print(json.dumps(warm_up), flush=True)
        for line in sys.stdin:
            print(json.dumps(run_steps(step, int(line))), flush=True)


if __name__ == "__main__":
    main()
