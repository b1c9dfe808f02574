// Drives libnccl-net.so as NCCL's proxy thread does, beside a kernel that stays on the device and polls. Each device is
// a rank, with a connection of each kind to one rank and from another. It answers each line of its input with a line of
// JSON, whose "result" is the plug-in's first error or 0. It ends at the first wrong value or error of CUDA's.
//
//     listen RANK            gives the "handles" to connect to
//     connect RANK HANDLES
//     accept RANK
//     exchange STEPS         every rank sends and checks that many steps in each protocol; gives the "bytes" received
//     close                  frees the memory and closes the connections
//     misuse HOW             rank 0 breaks a rule: "pageable", "outside" or "oversize"
#include "../../src/nccl/interface.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <iostream>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

#define OK(call) require(!(call), #call)
#define REQUIRE(condition) require(condition, #condition)

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    printf("failed: %s\n", what);
    fflush(stdout);
    _exit(1);
}

enum Protocol { NARROW, WIDE, PLAIN, POOLED, PROTOCOLS };

constexpr int SLOTS = 8, THREADS = 32, AHEAD = 4;
constexpr int BUFFER_SIZES[PROTOCOLS] = {512 << 10, 1 << 20, 4 << 20, 2 << 20};

// Two pages, laid out as NCCL's are.
struct Flags {
    volatile uint64_t head; // raised by whoever has emptied a slot
    char unused[4096 - 8];
    volatile uint64_t tail; // raised by whoever has filled one
    char gap[120];
    struct {
        volatile int mode, offset;
        volatile int64_t size;
        void *pointer;
    } slots[SLOTS];
    char rest[4096 - 128 - SLOTS * 24];
};

// What a kernel and a proxy know of one end of a connection.
struct End {
    void *object;
    Flags *flags;
    char *block, *buffers[PROTOCOLS];
    uint64_t step;
};

struct Run {
    End to, from;
    Protocol protocol;
    int slot_size, steps;
    volatile int *aborted, *wrong;
};

// Some steps are empty, and some fill their slot.
__host__ __device__ static int size_of(uint64_t step, int slot_size)
{
    return step % 7 == 3 ? 0 : step % 3 == 0 ? slot_size : (int)(step * 2654435761U % slot_size) & -128;
}

__host__ __device__ static bool is_stamp(Protocol protocol, int word)
{
    return protocol == WIDE && word % 16 == 15;
}

__device__ static uint64_t word_of(Protocol protocol, uint64_t step, int word)
{
    uint64_t value = (step * 0x9e3779b97f4a7c15ULL) ^ word;
    return protocol == NARROW ? (step + 1) << 32 | (uint32_t)value : is_stamp(protocol, word) ? step + 1 : value;
}

__host__ __device__ static volatile uint64_t *slot_of(const Run &run, const End &end, uint64_t step)
{
    int offset = run.protocol == POOLED ? end.flags->slots[step % SLOTS].offset : step % SLOTS * run.slot_size;
    return (volatile uint64_t *)(end.buffers[run.protocol] + offset);
}

__device__ static void send_step(const Run &run, uint64_t step)
{
    Flags *flags = run.to.flags;
    int size = size_of(step, run.slot_size);
    if (threadIdx.x == 0) {
        while (flags->head + SLOTS <= step && !*run.aborted)
            continue;
        if (flags->slots[step % SLOTS].size != -1 && !*run.aborted)
            *run.wrong = 1;
        if (!*run.aborted)
            flags->slots[step % SLOTS].size = size;
    }
    __syncthreads();
    // A thread writes whole units of the wide protocol, so that their stamps come last.
    volatile uint64_t *words = slot_of(run, run.to, step);
    for (int unit = threadIdx.x; unit < size / 128; unit += THREADS)
        for (int word = 16 * unit; word < 16 * unit + 16; word++) {
            if (is_stamp(run.protocol, word))
                __threadfence_system();
            words[word] = word_of(run.protocol, step, word);
        }
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0 && run.protocol != NARROW)
        flags->tail = step + 1;
}

__device__ static void receive_step(const Run &run, uint64_t step)
{
    while (run.protocol >= PLAIN && threadIdx.x == 0 && run.from.flags->tail <= step && !*run.aborted)
        continue;
    __syncthreads();
    volatile uint64_t *words = slot_of(run, run.from, step);
    for (int unit = threadIdx.x; unit < size_of(step, run.slot_size) / 128; unit += THREADS) {
        while (run.protocol == WIDE && words[16 * unit + 15] != step + 1 && !*run.aborted)
            continue;
        __threadfence_system();
        for (int word = 16 * unit; word < 16 * unit + 16; word++) {
            while (run.protocol == NARROW && words[word] >> 32 != step + 1 && !*run.aborted)
                continue;
            if (words[word] != word_of(run.protocol, step, word) && !*run.aborted)
                *run.wrong = 1;
        }
    }
    __syncthreads();
    if (threadIdx.x == 0)
        run.from.flags->head = step + 1;
}

__global__ void exchange(Run run)
{
    for (int i = 0; i < run.steps + AHEAD && !__syncthreads_or(*run.aborted); i++) {
        if (i < run.steps)
            send_step(run, run.to.step + i);
        if (i >= AHEAD)
            receive_step(run, run.from.step + i - AHEAD);
    }
}

static const nccl_network *network;

// The host's half of a run. Its counters are steps, from the run's first.
struct Proxy {
    const Run &run;
    int offered = 0, sent = 0, released = 0, posted = 0, received = 0, consumed = 0;
    void *sends[SLOTS], *receives[SLOTS];
    long bytes = 0;

    // Slots of the pool are used out of order, so that a late offset shows.
    void choose_slot(const End &end, uint64_t step)
    {
        if (run.protocol == POOLED)
            end.flags->slots[step % SLOTS].offset = (step * 5 + 3) % (2 * SLOTS) * run.slot_size;
    }

    bool is_written(uint64_t step, int size)
    {
        if (size == -1 || (run.protocol != NARROW && run.to.flags->tail <= step))
            return false;
        volatile uint64_t *words = slot_of(run, run.to, step);
        for (int word = 0; run.protocol < PLAIN && word < size / 8; word++)
            if (run.protocol == NARROW ? words[word] >> 32 != step + 1
                                       : is_stamp(WIDE, word) && words[word] != step + 1)
                return false;
        return true;
    }

    int advance_sends()
    {
        Flags *flags = run.to.flags;
        const uint64_t first = run.to.step;
        int result = 0, done = 0, size;
        if (offered < run.steps && offered < released + SLOTS) {
            choose_slot(run.to, first + offered++);
            if (run.protocol == POOLED)
                flags->head = first + offered - SLOTS;
        }
        uint64_t step = first + sent;
        if (sent < offered && is_written(step, size = flags->slots[step % SLOTS].size)) {
            REQUIRE(size == size_of(step, run.slot_size));
            void **request = &sends[sent % SLOTS];
            result = network->send(run.to.object, (void *)slot_of(run, run.to, step), size, 0, nullptr, request);
            sent += *request != nullptr;
        }
        if (!result && released < sent)
            result = network->test(sends[released % SLOTS], &done, nullptr);
        if (done) {
            flags->slots[(first + released++) % SLOTS].size = -1;
            if (run.protocol != POOLED)
                flags->head = first + released;
        }
        return result;
    }

    int advance_receives()
    {
        const uint64_t first = run.from.step;
        int result = 0, done = 0, size = run.slot_size, tag = 0;
        if (posted < run.steps && posted < consumed + SLOTS) {
            choose_slot(run.from, first + posted);
            void *address = (void *)slot_of(run, run.from, first + posted), **request = &receives[posted % SLOTS];
            result = network->receive(run.from.object, 1, &address, &size, &tag, &address, request);
            posted += *request != nullptr;
        }
        if (!result && received < posted)
            result = network->test(receives[received % SLOTS], &done, &size);
        if (done) {
            REQUIRE(size == size_of(first + received, run.slot_size));
            bytes += size;
            run.from.flags->tail = first + ++received;
        }
        consumed += consumed < received && run.from.flags->head > first + consumed;
        return result;
    }

    // With no request open, a proxy waits for its kernel alone and calls nothing that could fail. A real job then
    // learns of a lost server from CUDA, as this does. The plug-in must refuse the next message.
    int watch_device()
    {
        cudaError_t error = cudaStreamQuery(nullptr);
        if (!error || error == cudaErrorNotReady)
            return 0;
        void *request;
        return network->send(run.to.object, run.to.buffers[run.protocol], 0, 0, nullptr, &request);
    }

    int finish()
    {
        const bool watches = getenv("WATCHDOG"); // not by default, since the calls could hide a flag that is late
        int result = 0;
        while (!result && (released < run.steps || consumed < run.steps)) {
            int before = offered + sent + released + posted + received + consumed;
            result = advance_sends();
            result = result ? result : advance_receives();
            if (result || before != offered + sent + released + posted + received + consumed)
                continue;
            if (watches && released == sent && received == posted)
                result = watch_device();
            usleep(20);
        }
        return result;
    }
};

static char *allocate(size_t size)
{
    char *block;
    OK(cudaHostAlloc(&block, size, cudaHostAllocMapped));
    return (char *)memset(block, 0, size);
}

// The first end of each pair has buffers of its own, and the second a pool.
struct Rank {
    void *listeners[2];
    End to[2], from[2];
    int *words; // in ordinary pinned memory, as NCCL's flag to abort is
    long bytes;

    static int add_buffers(End &end, bool is_pooled, bool sends)
    {
        size_t size = is_pooled ? 0 : BUFFER_SIZES[NARROW] + BUFFER_SIZES[WIDE] + BUFFER_SIZES[PLAIN];
        end.buffers[POOLED] = is_pooled ? allocate(BUFFER_SIZES[POOLED]) : nullptr;
        end.block = allocate(size + sizeof(Flags));
        end.flags = (Flags *)(end.block + size);
        end.flags->head = is_pooled && sends ? -SLOTS : 0;
        for (auto &slot : end.flags->slots)
            slot.size = -1;
        int result = 0;
        char *next = end.block;
        for (int protocol = is_pooled ? POOLED : NARROW; !result && protocol <= (is_pooled ? POOLED : PLAIN);
             next += BUFFER_SIZES[protocol++]) {
            end.buffers[protocol] = is_pooled ? end.buffers[POOLED] : next;
            void *buffer;
            result = network->add_buffer(end.object, end.buffers[protocol], BUFFER_SIZES[protocol], NCCL_HOST_MEMORY,
                                         &buffer);
        }
        return result;
    }

    int listen(std::string &text)
    {
        int result = 0;
        for (int i = 0; i < 2 && !result; i++) {
            unsigned char handle[NCCL_HANDLE_SIZE] = {};
            result = network->listen(0, handle, &listeners[i]);
            for (unsigned char byte : handle)
                text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
        }
        return result;
    }

    int connect(const std::string &text)
    {
        int result = 0;
        for (int i = 0; i < 2 && !result; i++) {
            unsigned char handle[NCCL_HANDLE_SIZE];
            for (int at = 0; at < NCCL_HANDLE_SIZE; at++)
                handle[at] = std::stoi(text.substr(2 * (i * NCCL_HANDLE_SIZE + at), 2), nullptr, 16);
            to[i] = {};
            while (!result && !to[i].object)
                result = network->connect(0, handle, &to[i].object);
            result = result ? result : add_buffers(to[i], i, true);
        }
        return result;
    }

    int accept()
    {
        int result = 0;
        for (int i = 0; i < 2 && !result; i++) {
            for (from[i] = {}; !result && !from[i].object; usleep(100))
                result = network->accept(listeners[i], &from[i].object);
            OK(network->close_listener(listeners[i]));
            result = result ? result : add_buffers(from[i], i, false);
        }
        return result;
    }

    int run(Protocol protocol, int steps)
    {
        int pair = protocol == POOLED, slot_size = BUFFER_SIZES[protocol] / SLOTS / (pair + 1);
        const Run run = {to[pair], from[pair], protocol, slot_size, steps, words, words + 1};
        exchange<<<1, THREADS>>>(run);
        OK(cudaGetLastError());
        Proxy proxy = {run};
        int result = proxy.finish();
        *run.aborted = result;
        cudaError_t error = cudaDeviceSynchronize();
        REQUIRE(!*run.wrong && (!error || result));
        to[pair].step += steps;
        from[pair].step += steps;
        bytes += proxy.bytes;
        return result;
    }

    int run_all(int steps)
    {
        int result = 0;
        words = words ? words : (int *)allocate(2 * sizeof(int));
        for (int protocol = 0; !result && protocol < PROTOCOLS; protocol++)
            result = run((Protocol)protocol, steps);
        return result;
    }

    void close()
    {
        for (End *end : {&to[0], &to[1], &from[0], &from[1]}) {
            OK(network->remove_buffer(end->object, nullptr));
            OK(cudaFreeHost(end->block));
            OK(cudaFreeHost(end->buffers[POOLED]));
            OK((end == &to[0] || end == &to[1] ? network->close_sender : network->close_receiver)(end->object));
        }
    }

    // The last needs the rank to be its own neighbour.
    int misuse(const std::string &how)
    {
        static char pageable[64];
        void *request, *address = from[0].buffers[PLAIN];
        int room = 8, tag = 0, done = 0;
        if (how == "pageable")
            return network->add_buffer(to[1].object, pageable, sizeof pageable, NCCL_HOST_MEMORY, &request);
        if (how == "outside")
            return network->send(to[0].object, to[0].flags, 8, 0, nullptr, &request);
        OK(network->receive(from[0].object, 1, &address, &room, &tag, &address, &request));
        int result = network->send(to[0].object, to[0].buffers[PLAIN], room + 1, 0, nullptr, &request);
        for (; !result && !done; usleep(100))
            result = network->test(request, &done, nullptr);
        return result;
    }
};

static int exchange_all(std::vector<Rank> &ranks, int steps)
{
    std::atomic<int> result{0};
    std::vector<std::thread> threads;
    for (size_t device = 0; device < ranks.size(); device++)
        threads.emplace_back([&, device] {
            OK(cudaSetDevice(device));
            if (int own = ranks[device].run_all(steps))
                result = own;
        });
    for (std::thread &thread : threads)
        thread.join();
    return result;
}

static void answer(int result, const std::string &handles, long bytes)
{
    printf("{\"result\": %d, \"handles\": \"%s\", \"bytes\": %ld}\n", result, handles.c_str(), bytes);
    fflush(stdout);
}

int main()
{
    int count;
    OK(cudaGetDeviceCount(&count));
    void *library = dlopen("libnccl-net.so", RTLD_NOW);
    REQUIRE(library && (network = (const nccl_network *)dlsym(library, "ncclNetPlugin_v6")));
    int adapters;
    OK(network->start(nullptr));
    OK(network->count_adapters(&adapters));
    printf("{\"adapters\": %d}\n", adapters);
    fflush(stdout);
    std::vector<Rank> ranks(count);
    void *ballast; // so that the lease has something to swap
    OK(cudaMalloc(&ballast, 4 << 20));
    for (std::string command, argument, given, made; std::cin >> command; made.clear()) {
        int result = 0;
        if (command != "close")
            std::cin >> argument;
        int device = command == "listen" || command == "connect" || command == "accept" ? std::stoi(argument) : 0;
        OK(cudaSetDevice(device));
        if (command == "listen")
            result = ranks[device].listen(made);
        else if (command == "connect" && std::cin >> given)
            result = ranks[device].connect(given);
        else if (command == "accept")
            result = ranks[device].accept();
        else if (command == "exchange")
            result = exchange_all(ranks, std::stoi(argument));
        else if (command == "misuse")
            result = ranks[0].misuse(argument);
        else
            for (Rank &rank : ranks)
                rank.close();
        answer(result, made, ranks[0].bytes);
    }
}
