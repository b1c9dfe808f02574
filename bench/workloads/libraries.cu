// A default nvcc build, with the static runtime, that uses its own kernels, cuBLAS and cuFFT. It talks to the runner
// as workloads.py describes.
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include <cufft.h>
#include <vector>

#include "measure.h"

constexpr int N = 2048;

__global__ void fill(float *values, unsigned seed)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, hash = (i + seed) * 2654435761u;
    values[i] = ((hash ^ hash >> 15) * 2246822519u >> 8) / float(1 << 24) - 0.5f;
}

static cublasHandle_t blas;
static cufftHandle plan;
static float *a, *b, *product;
static cufftComplex *spectrum;

static float step()
{
    static unsigned seed;
    const float one = 1, zero = 0;
    float sum;
    fill<<<N * N / 256, 256>>>(a, ++seed);
    OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, a, N, b, N, &zero, product, N));
    OK(cufftExecR2C(plan, product, spectrum));
    OK(cublasScasum(blas, N * (N / 2 + 1), spectrum, 1, &sum));
    REQUIRE(sum > 0);
    return sum;
}

static void run_steps(int count)
{
    std::vector<double> times;
    printf("{\"results\": [");
    for (int i = 0; i < count; i++) {
        double start = now();
        float result = step();
        times.push_back(now() - start);
        printf("%s%.9g", i ? ", " : "", result);
    }
    printf("], \"steps\": %d, \"seconds\": %g}\n", count, median(times.data(), times.size()));
    fflush(stdout);
}

int main()
{
    for (float **matrix : {&a, &b, &product})
        OK(cudaMalloc(matrix, N * N * sizeof(float)));
    OK(cudaMalloc(&spectrum, N * (N / 2 + 1) * sizeof *spectrum));
    OK(cublasCreate(&blas));
    OK(cufftPlan2d(&plan, N, N, CUFFT_R2C));
    fill<<<N * N / 256, 256>>>(b, 0);
    run_steps(4);
    OK(cudaProfilerStart());
    for (int count; scanf("%d", &count) == 1;)
        run_steps(count);
    OK(cudaProfilerStop());
}
