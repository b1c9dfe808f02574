// A job that holds its memory from start to end: a burst of passes over all of it, a pause, and another burst. Each
// pass checks every word that the one before has written. It prints a line of JSON, with moments on the monotonic
// clock.
//
// Usage: resident MEBIBYTES PASSES PAUSE_SECONDS SEED
#include "measure.h"

#include <chrono>
#include <thread>

__global__ void advance(unsigned long long *words, size_t count, unsigned long long base, bool checks, unsigned *wrong)
{
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += size_t(gridDim.x) * blockDim.x) {
        unsigned long long expected = base + i * 2654435761ULL;
        if (checks && words[i] != expected)
            *wrong = 1;
        words[i] = expected + 1;
    }
}

struct Job {
    unsigned long long *words, base;
    size_t count;
    unsigned *wrong;

    // A server swaps only between kernels, so each pass is waited for.
    void pass(bool checks)
    {
        advance<<<1024, 256>>>(words, count, base++, checks, wrong);
        OK(cudaDeviceSynchronize());
    }
};

int main(int argc, char **argv)
{
    REQUIRE(argc == 5);
    double began = now();
    int passes = atoi(argv[2]);
    Job job = {nullptr, strtoull(argv[4], nullptr, 10) << 48, strtoull(argv[1], nullptr, 10) << 17, nullptr};
    REQUIRE(passes > 0 && job.count > 0);
    OK(cudaMalloc(&job.words, job.count * sizeof *job.words));
    OK(cudaMalloc(&job.wrong, sizeof *job.wrong));
    OK(cudaMemset(job.wrong, 0, sizeof *job.wrong));
    job.pass(false);

    double first_burst = now();
    for (int i = 0; i < passes; i++)
        job.pass(true);
    double pass_seconds = (now() - first_burst) / passes;
    std::this_thread::sleep_for(std::chrono::duration<double>(atof(argv[3])));
    for (int i = 0; i < passes; i++)
        job.pass(true);

    unsigned wrong;
    OK(cudaMemcpy(&wrong, job.wrong, sizeof wrong, cudaMemcpyDeviceToHost));
    REQUIRE(!wrong);
    printf("{\"began\": %f, \"end\": %f, \"pass_seconds\": %.9f}\n", began, now(), pass_seconds);
}
