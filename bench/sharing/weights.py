"""A PyTorch process that holds memory and checks it. Usage: weights.py DEVICE

It answers "plain MIB" and "check" as tests/programs/holder.cu does."""

import json
import sys
import time

import torch

TENSOR_MIB = 64


def sums_of(tensors: list[torch.Tensor]) -> list[int]:
    return [int(each) for each in torch.stack([tensor.sum() for tensor in tensors]).tolist()]


def main() -> None:
    device = sys.argv[1]
    tensors: list[torch.Tensor] = []
    print(json.dumps({"ready": torch.zeros(1, device=device).item()}), flush=True)
    for line in sys.stdin:
        start, words = time.monotonic(), line.split()
        if words[0] == "plain":
            count = max(int(words[1]) // TENSOR_MIB, 1)
            tensors = [torch.randint(1 << 30, (TENSOR_MIB << 17,), device=device) for _ in range(count)]
            expected = sums_of(tensors)
        wrong = sum(a != b for a, b in zip(sums_of(tensors), expected, strict=True))
        print(json.dumps({"error": 0, "wrong": wrong, "seconds": time.monotonic() - start}), flush=True)


if __name__ == "__main__":
    main()
