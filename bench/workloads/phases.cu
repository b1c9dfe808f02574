// Phases of tiny and of large launches of one integer kernel, for --roam. It answers each line of input with a line of
// JSON, and ends at the first wrong word. Its argument is the number of threads in a large launch.
//
//   tiny N    N launches of one block, each with a wait and 5 ms of the host's own time
//   large N   N launches of all blocks
//   check     compare all words with the host's model, and give their sum as "result"
//   ask       ask for the free memory, which only the GPU can tell
//   managed   allocate managed memory
//   fault     launch with a null pointer, ask for the free memory, and give the error of a wait as "result"
//   load PTX  load a module from that file, and look up its kernel "extra"
#include "measure.h"

#include <cuda.h>
#include <string>
#include <unistd.h>
#include <vector>

constexpr unsigned BLOCK = 128, ROUNDS = 2000, FACTOR = 1664525, TERM = 1013904223;

__global__ void stir(unsigned *words, unsigned factor)
{
    unsigned *word = words + size_t(blockIdx.x) * blockDim.x + threadIdx.x, value = *word;
    for (unsigned round = 0; round < ROUNDS; round++)
        value = value * factor + TERM;
    *word = value;
}

// What any number of launches do to a word: it becomes word * factor + term.
struct Effect {
    unsigned factor = 1, term = 0;

    void add_launch()
    {
        for (unsigned round = 0; round < ROUNDS; round++)
            factor *= FACTOR, term = term * FACTOR + TERM;
    }
};

static unsigned *words;
static Effect on_first_block, on_the_rest;

static void launch(size_t threads)
{
    stir<<<threads / BLOCK, BLOCK>>>(words, FACTOR);
    OK(cudaGetLastError());
    on_first_block.add_launch();
    if (threads > BLOCK)
        on_the_rest.add_launch();
    OK(cudaDeviceSynchronize());
}

static unsigned long long check(std::vector<unsigned> &copy)
{
    OK(cudaMemcpy(copy.data(), words, copy.size() * sizeof *words, cudaMemcpyDeviceToHost));
    unsigned long long sum = 0;
    for (unsigned i = 0; i < copy.size(); sum += copy[i++]) {
        const Effect &effect = i < BLOCK ? on_first_block : on_the_rest;
        REQUIRE(copy[i] == i * effect.factor + effect.term);
    }
    return sum;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    std::vector<unsigned> copy((argc > 1 ? atol(argv[1]) : 1 << 15) / BLOCK * BLOCK);
    for (unsigned i = 0; i < copy.size(); i++)
        copy[i] = i;
    OK(cudaMalloc(&words, copy.size() * sizeof *words));
    OK(cudaMemcpy(words, copy.data(), copy.size() * sizeof *words, cudaMemcpyHostToDevice));
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    printf("{\"device\": \"%s\"}\n", device.name);
    void *managed = nullptr;
    for (char line[300], verb[300], word[300] = ""; fgets(line, sizeof line, stdin);) {
        REQUIRE(sscanf(line, "%299s %299s", verb, word) >= 1);
        const std::string command = verb;
        size_t free, total;
        CUmodule module;
        CUfunction function;
        for (int i = 0; command == "tiny" && i < atoi(word); i++, usleep(5000))
            launch(BLOCK);
        for (int i = 0; command == "large" && i < atoi(word); i++)
            launch(copy.size());
        if (command == "ask")
            OK(cudaMemGetInfo(&free, &total));
        if (command == "managed")
            OK(cudaMallocManaged(&managed, 4096));
        if (command == "fault") {
            stir<<<1, BLOCK>>>(nullptr, FACTOR);
            cudaMemGetInfo(&free, &total);
        }
        if (command == "load")
            OK(cuModuleLoad(&module, word) || cuModuleGetFunction(&function, module, "extra"));
        printf("{\"result\": %llu}\n", command == "check" ? check(copy) : cudaDeviceSynchronize());
    }
}
