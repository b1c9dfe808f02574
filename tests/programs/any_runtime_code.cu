// The device code of any_runtime.c, compiled to a fat binary.
__device__ int offset;

extern "C" __global__ void scale(int *values, int factor)
{
    values[threadIdx.x] = values[threadIdx.x] * factor + offset;
}
