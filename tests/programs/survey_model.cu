// Seeded random programs of host writes, input, kernels, copies, flags, host functions and waits, over every kind and
// size of host memory. None has a race, so each prints the same digests wherever it runs. MODEL_SEEDS=FIRST,COUNT
// chooses other seeds.
#include "ring.h"
#include "survey.h"

#include <memory>
#include <random>

// mix: to[i * stride] = 3 * from[i] + k + i, for i below n.
// serve: waits for flags[0] to be k, adds k to data[i * stride] for i below n, and then sets flags[1] to k.
static const char model_ptx[] = R"(
.version 8.0
.target sm_75
.address_size 64
.visible .entry mix(.param .u64 to_, .param .u64 from_, .param .u32 n_, .param .u32 stride_, .param .u32 k_)
{
    .reg .pred p;
    .reg .b32 i, n, stride, k, v;
    .reg .b64 to, from, at;
    ld.param.u64 to, [to_];
    ld.param.u64 from, [from_];
    ld.param.u32 n, [n_];
    ld.param.u32 stride, [stride_];
    ld.param.u32 k, [k_];
    mov.u32 i, %tid.x;
NEXT:
    setp.ge.u32 p, i, n;
    @p ret;
    mad.wide.u32 at, i, 4, from;
    ld.u32 v, [at];
    mad.lo.u32 v, v, 3, k;
    add.u32 v, v, i;
    mad.wide.u32 at, i, stride, to;
    st.u32 [at], v;
    add.u32 i, i, 32;
    bra NEXT;
}
.visible .entry serve(.param .u64 data_, .param .u64 flags_, .param .u32 n_, .param .u32 stride_, .param .u32 k_)
{
    .reg .pred p;
    .reg .b32 n, stride, k, v;
    .reg .b64 data, flags, at;
    ld.param.u64 data, [data_];
    ld.param.u64 flags, [flags_];
    ld.param.u32 n, [n_];
    ld.param.u32 stride, [stride_];
    ld.param.u32 k, [k_];
WAIT:
    nanosleep.u32 1000;
    ld.volatile.u32 v, [flags];
    setp.ne.u32 p, v, k;
    @p bra WAIT;
    membar.sys;
NEXT:
    sub.u32 n, n, 1;
    mad.wide.u32 at, n, stride, data;
    ld.volatile.u32 v, [at];
    add.u32 v, v, k;
    st.volatile.u32 [at], v;
    setp.ne.u32 p, n, 0;
    @p bra NEXT;
    membar.sys;
    st.volatile.u32 [flags+4], k;
    ret;
})";

struct Buffer {
    enum Kind { PINNED, REGISTERED, MANAGED, KINDS } kind;
    size_t n;
    int *words;
    bool busy = false; // the stream has work that uses it
    std::unique_ptr<PinnedReader> reader;

    Buffer(Kind kind, size_t n) : kind(kind), n(n)
    {
        size_t size = n * sizeof(int);
        if (kind == PINNED)
            OK(cuMemHostAlloc((void **)&words, size, 0));
        else if (kind == MANAGED)
            OK(cuMemAllocManaged((CUdeviceptr *)&words, size, CU_MEM_ATTACH_GLOBAL));
        else
            OK(cuMemHostRegister(
                words = (int *)mmap(0, size + 40, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 10,
                size, 0));
        // Filled by the device, so that the host's first use of managed memory comes later.
        OK(cuMemsetD32((CUdeviceptr)words, 1, n));
        OK(cuCtxSynchronize());
    }

    ~Buffer()
    {
        reader.reset();
        OK(kind == PINNED    ? cuMemFreeHost(words)
           : kind == MANAGED ? cuMemFree((CUdeviceptr)words)
                             : cuMemHostUnregister(words));
        if (kind == REGISTERED)
            munmap(words - 10, n * sizeof(int) + 40);
    }
};

// Words of a buffer, `stride` apart.
struct Pattern {
    int *first;
    unsigned n, stride;

    unsigned digest() const
    {
        unsigned hash = 0;
        for (size_t i = n; i-- > 0;)
            hash = hash * 31 + ((volatile int *)first)[i * stride];
        return hash;
    }

    void add(int k) const
    {
        for (size_t i = 0; i < n; i++)
            first[i * stride] += k + i;
    }
};

class Model : World
{
    static constexpr size_t MOST = 5 << 18;
    std::mt19937 random;
    std::vector<std::unique_ptr<Buffer>> buffers{5};
    CUfunction mix, serve;
    CUdeviceptr scratch;
    int step = 0;

    size_t below(size_t limit)
    {
        return random() % limit;
    }

    void replace(std::unique_ptr<Buffer> &buffer)
    {
        static const size_t sizes[] = {1000, 80000, MOST};
        auto kind = (Buffer::Kind)below(Buffer::KINDS);
        buffer.reset();
        buffer = std::make_unique<Buffer>(kind, sizes[below(3)]);
    }

    Pattern pattern(Buffer &buffer, bool dense)
    {
        unsigned n = 1 + below(dense && below(4) == 0 ? buffer.n : 200);
        unsigned stride = dense ? 1 : 1 + below(buffer.n / n);
        return {buffer.words + below(buffer.n - (n - 1) * stride), n, stride};
    }

    void wait()
    {
        switch (below(4)) {
        case 0:
            OK(cuStreamSynchronize(stream));
            break;
        case 1:
            OK(cuEventRecord(event, stream));
            OK(cuEventSynchronize(event));
            break;
        case 2:
            EXPECT(eventually([&] { return cuStreamQuery(stream) == CUDA_SUCCESS; }));
            break;
        default:
            OK(cuCtxSynchronize());
        }
        for (auto &buffer : buffers)
            buffer->busy = false;
    }

    Buffer &for_host()
    {
        Buffer &buffer = *buffers[below(buffers.size())];
        if (buffer.busy)
            wait();
        return buffer;
    }

    Buffer &for_device()
    {
        Buffer &buffer = *buffers[below(buffers.size())];
        buffer.busy = true;
        return buffer;
    }

    void run(CUfunction kernel, unsigned threads, Pattern target, void *other, unsigned stride)
    {
        stride *= sizeof(int);
        void *list[] = {&target.first, &other, &target.n, &stride, &step};
        OK(cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, list, nullptr));
    }

    void read_input()
    {
        Buffer &buffer = for_host();
        Pattern target = pattern(buffer, true);
        if (!buffer.reader)
            buffer.reader = std::make_unique<PinnedReader>(buffer.words, buffer.n * sizeof(int));
        buffer.reader->fill(target.first, target.n, step);
    }

    void talk_to_a_resident_kernel()
    {
        Pattern data = pattern(for_host(), false);
        volatile int *flags = host;
        run(serve, 1, data, host, data.stride);
        cuStreamQuery(stream);
        data.add(step);
        __atomic_store_n(host, step, __ATOMIC_SEQ_CST);
        while (flags[1] != step) {
        }
        printf("  %d: served %u\n", step, data.digest());
    }

    void call_the_host()
    {
        auto body = [](void *argument) {
            std::unique_ptr<Pattern> words((Pattern *)argument);
            words->add(words->digest());
        };
        OK(cuLaunchHostFunc(stream, body, new Pattern(pattern(for_device(), false))));
    }

    void take_step()
    {
        bool dense = below(3) == 0;
        switch (below(12)) {
        case 0:
        case 1:
            return pattern(for_host(), dense).add(step);
        case 2:
            return read_input();
        case 3:
        case 4: {
            Pattern target = pattern(for_device(), dense);
            return run(mix, 32, target, (void *)scratch, target.stride);
        }
        case 5: {
            Pattern source = pattern(for_device(), true);
            return run(mix, 32, {(int *)scratch, source.n}, source.first, 1);
        }
        case 6: {
            Pattern words = pattern(for_device(), true);
            CUdeviceptr there = (CUdeviceptr)words.first;
            return OK(cuMemcpyAsync(dense ? scratch : there, dense ? there : scratch, words.n * sizeof(int), stream));
        }
        case 7:
            return talk_to_a_resident_kernel();
        case 8:
            return call_the_host();
        case 9:
            for (int i = 0; i < 8; i++)
                OK(launch(stream));
            return;
        case 10:
            if (dense) {
                wait();
                return replace(buffers[below(buffers.size())]);
            }
            [[fallthrough]];
        default:
            printf("  %d: read %u\n", step, pattern(for_host(), dense).digest());
        }
    }

  public:
    explicit Model(unsigned seed) : random(seed)
    {
        OK(cuModuleLoadData(&module, model_ptx));
        OK(cuModuleGetFunction(&mix, module, "mix"));
        OK(cuModuleGetFunction(&serve, module, "serve"));
        OK(cuMemAlloc(&scratch, MOST * sizeof(int)));
        OK(cuMemsetD32(scratch, seed, MOST));
        for (auto &buffer : buffers)
            replace(buffer);
        for (step = 1; step <= 120; step++)
            take_step();
        wait();
        for (auto &buffer : buffers)
            printf("  seed %u ends with %u\n", seed, Pattern{buffer->words, (unsigned)buffer->n, 1}.digest());
        buffers.clear();
        OK(cuMemFree(scratch));
        OK(cuMemFree(managed));
        OK(cuMemFreeHost(host));
    }
};

CASE(random_programs_over_host_memory)
{
    unsigned first = 1, count = 3;
    if (getenv("MODEL_SEEDS"))
        EQUAL(sscanf(getenv("MODEL_SEEDS"), "%u,%u", &first, &count), 2);
    for (unsigned seed = first; seed < first + count; seed++) {
        alarm(CASE_SECONDS);
        Model model(seed);
    }
}
