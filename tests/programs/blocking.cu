// Run with CUDA_LAUNCH_BLOCKING=1. No case waits for the device: each launch must have done that.
#include "case.h"

static __global__ void count_slowly(volatile int *counter, int rounds)
{
    for (int i = 0; i < rounds; i++)
        *counter = *counter + 1;
}

static __global__ void fail()
{
    __trap();
}

enum { ROUNDS = 2000 };

CASE(a_launch_returns_with_its_results)
{
    int *counter;
    OK(cudaMallocHost(&counter, sizeof *counter));
    *counter = 0;
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int launch = 1; launch <= 20; launch++) {
        count_slowly<<<1, 1, 0, launch % 2 ? stream : nullptr>>>(counter, ROUNDS);
        EXPECT(*counter == launch * ROUNDS);
    }
}

CASE(a_captured_launch_does_not_wait_but_its_graph_does)
{
    int *counter;
    OK(cudaMallocManaged(&counter, sizeof *counter));
    *counter = 0;
    cudaStream_t stream, other;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    count_slowly<<<1, 1, 0, other>>>(counter, ROUNDS);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    count_slowly<<<1, 1, 0, stream>>>(counter, ROUNDS);
    // The wait for this one must not invalidate the capture.
    count_slowly<<<1, 1, 0, other>>>(counter, ROUNDS);
    OK(cudaGetLastError());
    OK(cudaStreamEndCapture(stream, &graph));
    EXPECT(*counter == 2 * ROUNDS);
    OK(cudaGraphInstantiate(&exec, graph, 0));
    for (int launch = 3; launch <= 6; launch++) {
        OK(cudaGraphLaunch(exec, stream));
        EXPECT(*counter == launch * ROUNDS);
    }
}

CASE_THAT(ALONE, the_launch_that_fails_reports_it)
{
    fail<<<1, 1>>>();
    cudaError_t error = cudaGetLastError();
    EXPECT(error != cudaSuccess && error == cudaDeviceSynchronize());
}
