// A program that holds memory with known contents, for tests that swap it. It answers each line of input with a line of
// JSON, which has the CUDA error, the seconds that the command took, and cudaMemGetInfo's figures.
//
//   plain MIB, pooled MIB, managed MIB   allocate and fill
//   export                               make an IPC handle of the last allocation
//   free                                 free the last allocation
//   check                                add 1 to a word of each page, and count the words that are "wrong"
//   work SECONDS                         check for that long
//   capture, replay                      begin to capture a check; end that capture and launch the graph
//   block, unblock                       start work that ends only with the second command
//   spin, stop                           the same with a kernel, which counts as time on the device
//   launch, query                        start a check; give 600 as the error while it has not ended
//   by_kernel INDEX, by_graph INDEX      give that allocation to a kernel many times, directly or in a graph
//   by_node INDEX                        the same in a graph that was made for the first allocation, and then changed
//   by_copy INDEX, by_end INDEX          copy it many times; give a kernel its last quarter many times
//   copy MIB                             time copies to and from pinned memory
#include "measure.h"

#include <string>
#include <unistd.h>
#include <vector>

constexpr size_t STRIDE = 1024; // in words
constexpr int USES = 16;

struct Block {
    unsigned *words;
    size_t count;
    unsigned base;
};

static std::vector<Block> blocks;
static cudaStream_t stream, blocked;
static unsigned *wrong;
static volatile int *released;

// Each page's word differs from its neighbours', so a page that comes back in the wrong place is seen.
__global__ void advance(unsigned *words, size_t count, unsigned base, bool checks, unsigned *wrong)
{
    size_t step = size_t(gridDim.x) * blockDim.x * STRIDE;
    for (size_t i = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * STRIDE; i < count; i += step) {
        unsigned expected = base + unsigned(i / STRIDE) * 2654435761u;
        if (checks && words[i] != expected)
            atomicAdd(wrong, 1);
        words[i] = expected + 1;
    }
}

__global__ void ignore(unsigned *)
{
}

__global__ void spin(volatile int *stop)
{
    while (!*stop) {
    }
}

static void launch(Block &block, bool checks)
{
    advance<<<64, 64, 0, stream>>>(block.words, block.count, block.base++, checks, wrong);
}

static cudaError_t allocate(const std::string &kind, size_t bytes)
{
    Block block = {nullptr, bytes / 4, unsigned(getpid() * 1000 + blocks.size())};
    cudaError_t result = kind == "plain"    ? cudaMalloc(&block.words, bytes)
                         : kind == "pooled" ? cudaMallocAsync(&block.words, bytes, stream)
                                            : cudaMallocManaged(&block.words, bytes);
    if (result)
        return cudaGetLastError();
    blocks.push_back(block);
    launch(blocks.back(), false);
    return cudaStreamSynchronize(stream);
}

static void launch_all()
{
    for (Block &block : blocks)
        launch(block, true);
}

static cudaError_t work(double seconds)
{
    cudaError_t result;
    double end = now() + seconds;
    do {
        launch_all();
        result = cudaStreamSynchronize(stream);
    } while (!result && now() < end);
    return result;
}

static cudaError_t replay()
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaError_t result = cudaStreamEndCapture(stream, &graph);
    if (result || (result = cudaGraphInstantiate(&exec, graph)) || (result = cudaGraphLaunch(exec, stream)))
        return result;
    return cudaStreamSynchronize(stream);
}

static cudaError_t use_in_graph(unsigned *at_first, unsigned *words)
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaGraphNode_t node;
    void *arguments[] = {&at_first};
    cudaKernelNodeParams kernel = {(void *)ignore, 1, 1, 0, arguments, nullptr};
    REQUIRE(!cudaGraphCreate(&graph, 0) && !cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
    REQUIRE(!cudaGraphInstantiate(&exec, graph));
    arguments[0] = &words;
    REQUIRE(words == at_first || !cudaGraphExecKernelNodeSetParams(exec, node, &kernel));
    for (int i = 0; i < USES; i++)
        REQUIRE(!cudaGraphLaunch(exec, stream));
    REQUIRE(!cudaStreamSynchronize(stream) && !cudaGraphExecDestroy(exec));
    return cudaGraphDestroy(graph);
}

static cudaError_t use(const std::string &way, const Block &block)
{
    if (way == "by_graph" || way == "by_node")
        return use_in_graph(way == "by_node" ? blocks[0].words : block.words, block.words);
    std::vector<unsigned> copy(way == "by_copy" ? block.count : 0);
    for (int i = 0; i < USES; i++) {
        if (way == "by_copy")
            REQUIRE(!cudaMemcpy(copy.data(), block.words, block.count * 4, cudaMemcpyDeviceToHost));
        else
            ignore<<<1, 1, 0, stream>>>(block.words + (way == "by_end" ? block.count / 4 * 3 : 0));
    }
    return cudaStreamSynchronize(stream);
}

static void await_release(void *)
{
    while (!*released)
        usleep(1000);
}

static void print_copy_rates(size_t bytes)
{
    void *host, *device;
    REQUIRE(!cudaMallocHost(&host, bytes) && !cudaMalloc(&device, bytes));
    double rates[2];
    for (int i = 0; i < 4; i++) {
        double start = now();
        REQUIRE(!(i % 2 ? cudaMemcpy(device, host, bytes, cudaMemcpyDefault)
                        : cudaMemcpy(host, device, bytes, cudaMemcpyDefault)));
        rates[i % 2] = double(bytes) / (now() - start);
    }
    REQUIRE(!cudaFreeHost(host) && !cudaFree(device));
    printf("{\"error\": 0, \"out\": %.0f, \"in\": %.0f}\n", rates[0], rates[1]);
}

static cudaError_t obey(const std::string &command, double amount)
{
    cudaIpcMemHandle_t handle;
    if (command == "check" || command == "work")
        return work(amount);
    if (command.rfind("by_", 0) == 0)
        return use(command, blocks.at(size_t(amount)));
    if (command == "export")
        return cudaIpcGetMemHandle(&handle, blocks.back().words);
    if (command == "free") {
        void *last = blocks.back().words;
        blocks.pop_back();
        return cudaFree(last);
    }
    if (command == "capture") {
        cudaError_t result = cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        launch_all();
        return result;
    }
    if (command == "replay")
        return replay();
    if (command == "launch") {
        launch_all();
        return cudaGetLastError();
    }
    if (command == "query") {
        cudaStream_t other;
        size_t available, total;
        REQUIRE(!cudaMemGetInfo(&available, &total) && !cudaStreamCreate(&other) && !cudaStreamDestroy(other));
        return cudaStreamQuery(stream);
    }
    if (command == "spin" || command == "stop") {
        static int *stop;
        REQUIRE(stop || !cudaMallocHost(&stop, 4));
        *(volatile int *)stop = command == "stop";
        if (command == "stop")
            return cudaStreamSynchronize(blocked);
        spin<<<1, 1, 0, blocked>>>(stop);
        return cudaGetLastError();
    }
    *released = command != "block";
    if (command == "block")
        return cudaLaunchHostFunc(blocked, await_release, nullptr);
    if (command == "unblock")
        return cudaStreamSynchronize(blocked);
    REQUIRE(command == "plain" || command == "pooled" || command == "managed");
    return allocate(command, size_t(amount) << 20);
}

int main()
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    released = new int(0);
    REQUIRE(!cudaStreamCreate(&stream) && !cudaStreamCreateWithFlags(&blocked, cudaStreamNonBlocking));
    REQUIRE(!cudaMalloc(&wrong, 4) && !cudaMemset(wrong, 0, 4) && !cudaDeviceSynchronize());
    puts("{\"error\": 0}");
    for (char line[80], command[80]; fgets(line, sizeof line, stdin);) {
        double amount = 0, start = now();
        REQUIRE(sscanf(line, "%79s %lf", command, &amount) >= 1);
        if (command == std::string("copy")) {
            print_copy_rates(size_t(amount) << 20);
            continue;
        }
        cudaError_t result = obey(command, amount);
        double seconds = now() - start;
        unsigned count = 0;
        size_t available = 0, total = 0;
        if (!strstr("capture block spin launch query", command)) {
            REQUIRE(!cudaMemcpyAsync(&count, wrong, 4, cudaMemcpyDeviceToHost, stream));
            REQUIRE(!cudaStreamSynchronize(stream) && !cudaMemGetInfo(&available, &total));
        }
        printf("{\"error\": %d, \"wrong\": %u, \"seconds\": %f, \"free\": %zu, \"total\": %zu}\n", result, count,
               seconds, available, total);
    }
}
