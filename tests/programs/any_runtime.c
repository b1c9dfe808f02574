/* any_runtime LIBCUDART FATBIN: allocates, copies and launches through any release of the CUDA runtime. It registers
 * its device code as the code that nvcc generates does, so that it needs no nvcc of that release. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 256, TO_DEVICE = 1, TO_HOST = 2, MOST_CODE = 1 << 20 };

struct dimensions {
    unsigned x, y, z;
};

static void *runtime;

static void *find(const char *name)
{
    void *function = dlsym(runtime, name);
    if (!function) {
        printf("FAIL %s is missing\n", name);
        exit(1);
    }
    return function;
}

static void check(const char *what, int error)
{
    if (error) {
        printf("FAIL %s: %d\n", what, error);
        exit(1);
    }
}

/* The function is called without a prototype, so each argument must have the type of its parameter. */
#define CALL(name, ...) check(#name, ((int (*)())find(#name))(__VA_ARGS__))

/* Their addresses stand for the kernel and the variable. */
static char scale;
static int offset;

static void register_code(const char *path)
{
    static _Alignas(16) char code[MOST_CODE];
    FILE *file = fopen(path, "rb");
    check("reading the code", !file || !fread(code, 1, sizeof code, file) || fclose(file));
    static struct {
        int magic, version;
        const void *code, *prelinked;
    } wrapper = {0x466243b1, 1, code, NULL};
    void *handle = ((void *(*)(void *))find("__cudaRegisterFatBinary"))(&wrapper);
    ((void (*)())find("__cudaRegisterFunction"))(handle, &scale, "scale", "scale", -1, NULL, NULL, NULL, NULL, NULL);
    ((void (*)())find("__cudaRegisterVar"))(handle, &offset, "offset", "offset", 0, sizeof offset, 0, 0);
    ((void (*)())find("__cudaRegisterFatBinaryEnd"))(handle);
}

static void launch(int *values, int factor, void *stream)
{
    CALL(cudaLaunchKernel, &scale, (struct dimensions){1, 1, 1}, (struct dimensions){COUNT, 1, 1},
         (void *[]){&values, &factor}, (size_t)0, stream);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void compute(void)
{
    int *device, *host, calls = 0;
    const size_t size = COUNT * sizeof *host;
    void *stream, *start, *end, *graph, *exec;
    CALL(cudaMalloc, &device, size);
    CALL(cudaMallocHost, &host, size);
    CALL(cudaStreamCreate, &stream);
    CALL(cudaEventCreate, &start);
    CALL(cudaEventCreate, &end);
    for (int i = 0; i < COUNT; i++)
        host[i] = i;
    CALL(cudaMemcpy, device, host, size, TO_DEVICE);
    CALL(cudaMemcpyToSymbol, &offset, &(int){7}, sizeof offset, (size_t)0, TO_DEVICE);
    CALL(cudaEventRecord, start, stream);
    launch(device, 3, stream);

    CALL(cudaStreamBeginCapture, stream, 0);
    launch(device, 5, stream);
    CALL(cudaStreamEndCapture, stream, &graph);
    CALL(cudaGraphInstantiateWithFlags, &exec, graph, 0ULL);
    CALL(cudaGraphLaunch, exec, stream);

    CALL(cudaLaunchHostFunc, stream, count_call, &calls);
    CALL(cudaMemcpyAsync, host, device, size, TO_HOST, stream);
    CALL(cudaEventRecord, end, stream);
    CALL(cudaStreamSynchronize, stream);
    float milliseconds = -1;
    CALL(cudaEventElapsedTime, &milliseconds, start, end);
    check("the host function and the time", calls != 1 || milliseconds < 0);
    for (int i = 0; i < COUNT; i++)
        check("a value", host[i] != (i * 3 + 7) * 5 + 7);
    CALL(cudaFreeHost, host);
    CALL(cudaFree, device);
}

int main(int argc, char **argv)
{
    if (argc != 3 || !(runtime = dlopen(argv[1], RTLD_NOW))) {
        puts(argc == 3 ? dlerror() : "Usage: any_runtime LIBCUDART FATBIN");
        return 2;
    }
    register_code(argv[2]);
    int count = 0, version = 0;
    CALL(cudaGetDeviceCount, &count);
    CALL(cudaRuntimeGetVersion, &version);
    compute();
    /* The runtime must then load the code again. */
    CALL(cudaDeviceReset);
    compute();
    printf("ok %d\n", version);
    return 0;
}
