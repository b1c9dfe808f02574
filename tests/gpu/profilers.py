"""Programs that profile themselves. Usage: profilers.py llama|jax_step

Each answers a line of input with a line of JSON, and says first that it is ready.
"""

import gzip
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

Answer = dict[str, Any]


def serve(**commands: Callable[[], Answer]) -> None:
    print(json.dumps({"ready": True}), flush=True)
    for line in sys.stdin:
        print(json.dumps(commands[line.strip()]()), flush=True)


def torch_profile(step: Callable[[], object]) -> Answer:
    import torch

    with torch.profiler.profile() as profile:
        step()
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = [e for e in json.loads(Path(file.name).read_text())["traceEvents"] if e.get("ph") == "X"]

    def of(*categories: str) -> list[Answer]:
        return [event for event in events if event.get("cat") in categories]

    operators = {e["args"]["External id"]: e["name"] for e in of("cpu_op", "user_annotation")}
    launches = {e["args"]["correlation"]: e["ts"] for e in of("cuda_runtime", "cuda_driver")}
    kernels = of("kernel")
    lags = [k["ts"] - launches[k["args"]["correlation"]] for k in kernels if k["args"]["correlation"] in launches]
    return {
        "kernels": Counter(f"{operators.get(k['args'].get('External id'))}: {k['name']}" for k in kernels),
        "copies": Counter(event["name"] for event in of("gpu_memcpy", "gpu_memset")),
        "calls": Counter(event["name"] for event in of("cuda_runtime", "cuda_driver")),
        "kernel_us": sum(kernel["dur"] for kernel in kernels),
        "with_launch": len(lags),
        "least_lag_us": min(lags, default=None),
    }


def llama() -> None:
    """1.2 billion random weights, run as a user of transformers would."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).eval()
    prompt = torch.randint(128256, (1, 64)).cuda()

    def generate() -> Answer:
        start = time.perf_counter()
        tokens = model.generate(prompt, max_new_tokens=16, min_new_tokens=16, do_sample=False, pad_token_id=0)
        return {"checksum": tokens.sum().item(), "ms": (time.perf_counter() - start) * 1e3}

    def generate_profiled() -> Answer:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            return generate()

    generate()
    model(prompt)
    torch.cuda.synchronize()
    serve(one_pass=lambda: torch_profile(lambda: model(prompt)), generate=generate, generate_profiled=generate_profiled)


def jax_profile(step: Callable[[], object]) -> Answer:
    import jax

    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(step())
        (path,) = Path(folder).rglob("*.trace.json.gz")
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    gpus = {e["pid"] for e in events if e.get("name") == "process_name" and "GPU" in e["args"]["name"]}
    on_device = [event for event in events if event.get("ph") == "X" and event["pid"] in gpus]
    return {
        "kernels": Counter(event["name"] for event in on_device if "kernel_details" in event.get("args", {})),
        "all": Counter(event["name"] for event in on_device),
    }


def jax_step() -> None:
    import jax
    import jax.numpy as jnp

    def loss(weights: list[Any], x: Any) -> Any:
        for layer in weights:
            x = jnp.tanh(x @ layer)
        return jnp.mean(x**2)

    @jax.jit
    def step(weights: list[Any], x: Any) -> list[Any]:
        return [layer - 0.1 * slope for layer, slope in zip(weights, jax.grad(loss)(weights, x), strict=True)]

    arguments = [jnp.full((256, 256), 0.01)] * 4, jnp.ones((64, 256))
    for _ in range(3):
        jax.block_until_ready(step(*arguments))
    serve(step=lambda: jax_profile(lambda: step(*arguments)))


if __name__ == "__main__":
    {"llama": llama, "jax_step": jax_step}[sys.argv[1]]()
