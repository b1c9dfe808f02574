// Copies between two devices, which the tests put on two servers. It answers each line of its input with a line of
// JSON, and ends at the first wrong value or error.
//
//     copy MIB COUNT   COUNT copies of fresh values, in turn each way
//     flow SEED        from now on, in the background, several streams copy both ways at once
//     stop             ends that, and says how many copies were made
//     rate MIB         the best rates of an upload from pinned memory and of a copy between the devices
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <random>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

#define OK(call) check(call, #call)

static void fail(const char *what, const char *how)
{
    printf("failed: %s: %s\n", what, how);
    fflush(stdout);
    _exit(1);
}

static void check(cudaError_t error, const char *call)
{
    if (error)
        fail(call, cudaGetErrorName(error));
}

// Copies between two buffers, one on each device. Only a few words of each copy travel to the client: they are spread
// over all blocks, and the rest of the bytes are set and not checked.
struct Pair {
    static constexpr size_t STRIDE = 64 << 10;
    size_t size;
    char *memory[2];
    cudaStream_t streams[2];
    unsigned *marks, next_mark = 1;

    explicit Pair(size_t bytes) : size(bytes)
    {
        for (int device : {0, 1}) {
            OK(cudaSetDevice(device));
            OK(cudaMalloc(&memory[device], size));
            OK(cudaStreamCreateWithFlags(&streams[device], cudaStreamNonBlocking));
        }
        OK(cudaMallocHost(&marks, size / STRIDE * sizeof *marks));
    }

    ~Pair()
    {
        OK(cudaFreeHost(marks));
        for (int device : {0, 1}) {
            OK(cudaStreamDestroy(streams[device]));
            OK(cudaFree(memory[device]));
        }
    }

    // The source is overwritten right after the copy, so a copy that is late shows as well as one that is early.
    void copy(int from, int in_stream, size_t bytes)
    {
        cudaStream_t s = streams[in_stream];
        size_t count = bytes / STRIDE, word = sizeof *marks;
        std::vector<unsigned> wanted(count);
        for (unsigned &each : wanted)
            each = next_mark++;
        char *last_words[] = {memory[0] + STRIDE - word, memory[1] + STRIDE - word};
        OK(cudaMemcpy2DAsync(last_words[from], STRIDE, wanted.data(), word, word, count, cudaMemcpyDefault, s));
        OK(cudaMemcpyPeerAsync(memory[1 - from], 1 - from, memory[from], from, bytes, s));
        OK(cudaMemsetAsync(memory[from], 0xff, bytes, s));
        OK(cudaMemcpy2DAsync(marks, word, last_words[1 - from], STRIDE, word, count, cudaMemcpyDefault, s));
        OK(cudaStreamSynchronize(s));
        if (!std::equal(wanted.begin(), wanted.end(), marks))
            fail("a copy", "wrong bytes");
    }
};

static std::atomic<bool> flowing;
static std::atomic<int> flowed;

static void flow(unsigned seed)
{
    std::mt19937 chance(seed);
    Pair pair(6 << 20);
    do {
        int from = chance() % 2, in_stream = chance() % 2;
        pair.copy(from, in_stream, Pair::STRIDE + chance() % (pair.size - Pair::STRIDE));
        flowed++;
    } while (flowing);
}

template <class Copy> static double best_rate(size_t bytes, Copy copy)
{
    double best = 0;
    for (int i = 0; i < 6; i++) {
        auto start = std::chrono::steady_clock::now();
        copy();
        best = std::max(best, bytes / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
}

static void rate(size_t bytes)
{
    Pair pair(bytes);
    cudaStream_t s = pair.streams[1];
    char *host;
    OK(cudaMallocHost(&host, bytes));
    std::fill(host, host + bytes, 0x5a);
    OK(cudaMemcpy(pair.memory[0], host, bytes, cudaMemcpyDefault));
    auto from = [&](const char *source) {
        return best_rate(bytes, [&] {
            OK(cudaMemcpyAsync(pair.memory[1], source, bytes, cudaMemcpyDefault, s));
            OK(cudaStreamSynchronize(s));
        });
    };
    double upload = from(host), between = from(pair.memory[0]);
    OK(cudaFreeHost(host));
    printf("{\"upload\": %.0f, \"between\": %.0f}\n", upload, between);
}

int main()
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    for (int device : {0, 1}) {
        OK(cudaSetDevice(device));
        OK(cudaFree(nullptr));
    }
    puts("{\"flowed\": 0}");
    std::vector<std::thread> threads;
    for (char line[100], word[20]; fgets(line, sizeof line, stdin);) {
        size_t number = 0, count = 1;
        std::string order = sscanf(line, "%19s %zu %zu", word, &number, &count) > 0 ? word : "";
        if (order == "rate") {
            rate(number << 20);
            continue;
        }
        if (order == "copy") {
            Pair pair((number << 20) + 3); // so that the last block is not a whole number of words
            for (size_t i = 0; i < count; i++)
                pair.copy(i % 2, i / 2 % 2, pair.size);
        } else if (order == "flow") {
            flowing = true;
            for (unsigned i = 0; i < 3; i++)
                threads.emplace_back(flow, 3 * number + i);
            for (int before = flowed; flowed < before + 3;)
                usleep(1000);
        } else if (order == "stop") {
            flowing = false;
            for (; !threads.empty(); threads.pop_back())
                threads.back().join();
        } else {
            fail("the input", line);
        }
        printf("{\"flowed\": %d}\n", flowed.load());
    }
    return 0;
}
