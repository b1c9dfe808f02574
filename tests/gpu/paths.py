"""The frameworks' everyday paths. Each prints what must be the same on any route. Usage: paths.py NAME"""

import contextlib
import io
import sys
import tempfile


def seeded_torch():
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    return torch


def show(label, *tensors):
    print(label, *(tensor.detach().double().sum().item() for tensor in tensors), flush=True)


def data_loader():
    torch = seeded_torch()
    # The workers are forked from a process that has used CUDA.
    total = torch.zeros(3, 64, 64, device="cuda")
    data = torch.utils.data.TensorDataset(torch.randn(512, 3, 64, 64), torch.arange(512))
    loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True, num_workers=2, pin_memory=True)
    for epoch in range(2):
        for images, labels in loader:
            assert images.is_pinned()
            weights = labels.to("cuda", non_blocking=True).view(-1, 1, 1, 1)
            total += (images.to("cuda", non_blocking=True) * weights).sum(0)
        show(f"epoch {epoch}", total)


def double_in_place(inbox, outbox):
    import torch

    for tensor in iter(inbox.get, None):
        tensor *= 2
        torch.cuda.synchronize()
        made = tensor + 1
        outbox.put(made)
        del tensor


def shared_tensors():
    torch = seeded_torch()
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=double_in_place, args=(inbox, outbox), daemon=True)
    child.start()
    for size in (10, 1 << 20, 1 << 24):
        torch.cuda._sleep(50_000_000)
        tensor = torch.randn(size, device="cuda")
        expected = tensor * 2
        inbox.put(tensor)
        made = outbox.get(timeout=60)
        assert torch.equal(tensor, expected) and torch.equal(made, expected + 1)
        show(size, tensor, made)
        del made
    inbox.put(None)
    child.join(20)
    print("the child ended with", child.exitcode)


def allocations():
    torch = seeded_torch()
    side, kept = torch.cuda.Stream(), []
    for step in range(60):
        size = int(torch.randint(1, 1 << (step % 24 + 1), ()))
        source = torch.rand(size).pin_memory()
        with torch.cuda.stream(side):
            uploaded = source.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        uploaded.record_stream(torch.cuda.current_stream())
        kept = [*kept[-4:], uploaded * 3]
        assert torch.equal(kept[-1].cpu(), source * 3)
        if step % 20 == 19:
            torch.cuda.empty_cache()
            show(step, *kept)
    with contextlib.suppress(torch.OutOfMemoryError):
        print("allocated", torch.empty(1 << 41, dtype=torch.uint8, device="cuda").shape)
    show(torch.cuda.get_allocator_backend(), *kept)


def out_of_memory():
    torch = seeded_torch()
    free, total = torch.cuda.mem_get_info()
    print(f"total {total >> 20} MiB", file=sys.stderr)
    # The second fits only once the allocator has been refused, and has given back the first.
    for share in (0.6, 0.7):
        block = torch.ones(int(free * share), dtype=torch.uint8, device="cuda")
        show(share, block[-1000:])
        del block
    print("retries", torch.cuda.memory_stats()["num_alloc_retries"])
    held = []
    with contextlib.suppress(torch.OutOfMemoryError):
        while True:
            held.append(torch.empty(free // 5 + (1 << 20), dtype=torch.uint8, device="cuda"))
    print("holds", len(held))
    held.clear()
    torch.cuda.empty_cache()
    show("afterwards", torch.randn(512, 512, device="cuda").square())


def triton_tma():
    torch = seeded_torch()
    import triton
    from tma_kernels import add_one, multiply
    from triton.tools.tensor_descriptor import TensorDescriptor

    a, b = torch.randn(2, 512, 512, device="cuda", dtype=torch.float16)
    c = torch.empty_like(a)
    kernel = multiply[8, 8](*(TensorDescriptor.from_tensor(matrix, [64, 64]) for matrix in (a, b, c)), 512)
    assert torch.allclose(c, a @ b, atol=0.1, rtol=0.01)
    show(f"uses TMA: {'cp.async.bulk.tensor' in kernel.asm['ptx']}", c)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    add_one[8, 8](c, 512)
    show("with a descriptor made on the device", c)


def layers():
    torch = seeded_torch()
    x = torch.randn(4, 8, 128, 64, device="cuda", dtype=torch.float16)
    show("attention", torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    recurrent = torch.nn.LSTM(64, 64, 2).cuda()
    output, _ = recurrent(x[0].float())
    output.sum().backward()
    show("recurrent", output, recurrent.weight_hh_l0.grad)
    square = torch.randn(200, 200, device="cuda", dtype=torch.float64)
    show("linear algebra", torch.linalg.svdvals(square), torch.linalg.inv(square), torch.fft.rfft2(square).abs())
    show("sizes from the device", square.nonzero(), square.round().unique(), square[square > 1], square.topk(5)[1])
    saved = io.BytesIO()
    torch.save(recurrent.state_dict(), saved)
    show("checkpoint", *torch.load(io.BytesIO(saved.getvalue())).values())


def streams_and_graphs():
    torch = seeded_torch()
    x, result = torch.randn(1 << 22, device="cuda"), torch.empty(1 << 22).pin_memory()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.cuda._sleep(100_000_000)
    result.copy_(x.cos(), non_blocking=True)
    end.record()
    while not end.query():
        pass
    show(f"timed: {start.elapsed_time(end) > 10}", result)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.copy_(result, non_blocking=True)
        result.copy_(torch.nn.functional.dropout(x), non_blocking=True)
    for replay in range(3):
        result += 1
        graph.replay()
        torch.cuda.synchronize()
        show(replay, result)


def collectives():
    torch = seeded_torch()
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
        model(torch.randn(8, 256, device="cuda")).square().sum().backward()
        torch.distributed.all_reduce(model.module.weight.grad)
        show("gradient", model.module.weight.grad)
        torch.distributed.destroy_process_group()


def failed_assertion():
    torch = seeded_torch()
    for attempt in (lambda: torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")], torch.cuda.synchronize):
        try:
            attempt()
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(str(error).splitlines()[0])


def profiler():
    torch = seeded_torch()
    x = torch.randn(256, 256, device="cuda")
    with torch.profiler.profile() as profile:
        show("inside", x @ x)
    print("saw the product:", any(event.key == "aten::mm" for event in profile.key_averages()))
    show("afterwards", x @ x)


def jpeg():
    torch = seeded_torch()
    from torchvision.io import decode_jpeg, encode_jpeg

    print("imported", file=sys.stderr, flush=True)
    image = torch.nn.functional.interpolate(255 * torch.rand(1, 3, 8, 8), (480, 640), mode="bilinear")[0].byte()
    encoded = encode_jpeg(image.cuda(), quality=95).cpu()
    show("encoded", encoded)
    assert (decode_jpeg(encoded, device="cuda").cpu().float() - image).abs().mean() < 2


def management():
    import pynvml

    torch = seeded_torch()
    pynvml.nvmlInit()
    print(pynvml.nvmlDeviceGetCount(), torch.cuda.device_count(), pynvml.nvmlSystemGetDriverVersion())
    device, properties = pynvml.nvmlDeviceGetHandleByIndex(0), torch.cuda.get_device_properties(0)
    assert pynvml.nvmlDeviceGetUUID(device) == f"GPU-{properties.uuid}"
    print(properties, pynvml.nvmlDeviceGetName(device), pynvml.nvmlDeviceGetCudaComputeCapability(device))
    print(pynvml.nvmlDeviceGetMemoryInfo(device).total, pynvml.nvmlDeviceGetPciInfo(device).busId)
    print(0 <= torch.cuda.utilization() <= 100, torch.cuda.power_draw() > 0, torch.cuda.temperature() > 0)


def cupy_memory():
    import cupy
    import cupyx
    import numpy

    scale = cupy.RawKernel('extern "C" __global__ void scale(float *p) { p[threadIdx.x] *= 3; }', "scale")
    mapped = cupyx.zeros_pinned(256, numpy.float32)
    for step in range(3):
        mapped += step
        scale((1,), (256,), (numpy.uint64(mapped.ctypes.data),))
        cupy.cuda.Device().synchronize()
        print("mapped", mapped.sum())
    for allocator in (cupy.cuda.malloc_managed, cupy.cuda.malloc_async):
        with cupy.cuda.using_allocator(allocator):
            values = cupy.random.default_rng(0).random((1000, 1000))
            print(allocator.__name__, float(cupy.sort(values)[:, 5].sum()), cupy.asnumpy(values.T)[3, 4])


def jax_transfers():
    import jax
    import jax.numpy as jnp
    import numpy

    assert jax.default_backend() == "gpu", f"JAX chose the back end {jax.default_backend()}"
    host = numpy.random.default_rng(0).integers(100, size=(2048, 2048), dtype=numpy.int32)
    x = jax.device_put(host)
    assert (numpy.asarray(x.T) == host.T).all()

    @jax.jit
    def through_the_host(row):
        doubled = jax.pure_callback(lambda values: values * 2, jax.ShapeDtypeStruct(row.shape, row.dtype), row + 1)
        return jax.lax.while_loop(lambda values: values.sum() < 1 << 24, lambda values: values * 2, jnp.sort(doubled))

    print([int(through_the_host(x[row]).sum()) for row in range(4)])
    offloaded = jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))
    print(int(jax.device_put(offloaded, x.sharding).sum()))


def two_devices():
    torch = seeded_torch()
    assert torch.cuda.device_count() == 2
    first, second = (torch.nn.Linear(1024, 1024).to(device) for device in ("cuda:0", "cuda:1"))
    inputs = torch.randn(4096, 1024, device="cuda:0")

    def gradient(middle):
        first.zero_grad()
        second.to(middle)(first(inputs).relu().to(middle)).square().mean().backward()
        return first.weight.grad.clone()

    across, alone = gradient("cuda:1"), gradient("cuda:0")
    assert across.abs().sum() > 0 and torch.equal(across, alone)
    assert torch.equal(inputs.to("cuda:1").mul(2).t().to("cuda:0"), inputs.t() * 2)
    print("moved and computed on", *(torch.cuda.get_device_name(device) for device in range(2)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("finished")
