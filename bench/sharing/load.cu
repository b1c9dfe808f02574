// Saturates the device. Each line of input is "KIND START SECONDS": from START on the monotonic clock it works for that
// long, and then prints the rounds of arithmetic that it finished in a second. Usage: load ROUNDS, those of a short
// kernel.
#include <cstring>
#include <unistd.h>

#include "measure.h"

constexpr int SHORT_IN_A_LONG = 200, IN_A_GRAPH = 20;
static int short_rounds, long_rounds;

__global__ void work(float *out, int rounds)
{
    float x = threadIdx.x;
    for (int i = 0; i < rounds; i++)
        x = x * 0.999f + 1;
    if (x < 0)
        *out = x;
}

static cudaStream_t stream;
static cudaGraphExec_t graph;
static int blocks;

static int launch(int rounds)
{
    work<<<blocks, 256, 0, stream>>>(nullptr, rounds);
    return rounds;
}

// A lot is two long kernels' worth of work. Returns its rounds.
static double submit(const char *kind)
{
    double rounds = 0;
    while (rounds < 2 * long_rounds) {
        if (strcmp(kind, "graphs") == 0) {
            OK(cudaGraphLaunch(graph, stream));
            rounds += IN_A_GRAPH * short_rounds;
        } else {
            rounds += launch(strcmp(kind, "long") == 0 ? long_rounds : short_rounds);
        }
    }
    return rounds;
}

// Two lots are queued at any time. The rate is taken between the ends of lots, after the first fifth of the time.
static double rate(const char *kind, double start, double seconds)
{
    cudaEvent_t ends[2];
    for (cudaEvent_t &end : ends)
        OK(cudaEventCreateWithFlags(&end, cudaEventDisableTiming));
    double rounds = 0, since = 0, until = 0;
    for (int lot = 0; now() < start + seconds; lot++) {
        double size = submit(kind);
        OK(cudaEventRecord(ends[lot % 2], stream));
        OK(cudaEventSynchronize(ends[(lot + 1) % 2]));
        if (now() < start + seconds / 5 || since == 0)
            since = now();
        else if (now() < start + seconds)
            rounds += size, until = now();
    }
    OK(cudaStreamSynchronize(stream));
    return rounds / (until - since);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    short_rounds = atoi(argv[1]);
    long_rounds = SHORT_IN_A_LONG * short_rounds;
    OK(cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, 0));
    OK(cudaStreamCreate(&stream));
    cudaGraph_t captured;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < IN_A_GRAPH; i++)
        launch(short_rounds);
    OK(cudaStreamEndCapture(stream, &captured));
    OK(cudaGraphInstantiate(&graph, captured));
    setvbuf(stdout, nullptr, _IOLBF, 0);
    printf("{\"ready\": true}\n");
    char kind[16];
    for (double start, seconds; scanf("%15s %lf %lf", kind, &start, &seconds) == 3;) {
        while (now() < start)
            usleep(100);
        printf("{\"rate\": %f}\n", rate(kind, start, seconds));
    }
}
