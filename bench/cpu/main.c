/* Times kernels on the CPU device against the same loops in C, and the loading of modules whose kernels are cached.
 * Usage: cpu_bench KERNELS.fatbin SORT.fatbin. Exits with 1 if a target is missed. */
#include "measure.h"
#include "native.h"

#include <cuda.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { RUNS = 15, NBODY_BLOCK = 128, SUMMANDS = 1 << 24, MAX_LOAD_MILLISECONDS = 20, MAX_KERNELS = 64 };

struct workload {
    const char *name;
    double target; /* the most that the kernel may take, as a multiple of the C loops' time */
    void (*native)(struct workload *workload);
    unsigned grid[2], block[2];
    CUfunction kernel;
    void *parameters[4];
    float *inputs[2], *output;
    int size;
    size_t output_count;
};

/* The least seen, in seconds. */
struct times {
    double wall, cpu;
};

static double cpu_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void time_once(void (*run)(struct workload *), struct workload *workload, struct times *best)
{
    struct times start = {now(), cpu_now()};
    run(workload);
    best->wall = fmin(best->wall, now() - start.wall);
    best->cpu = fmin(best->cpu, cpu_now() - start.cpu);
}

static void launch(struct workload *w)
{
    OK(cuLaunchKernel(w->kernel, w->grid[0], w->grid[1], 1, w->block[0], w->block[1], 1, 0, NULL, w->parameters, NULL));
    OK(cuCtxSynchronize());
}

static void run_nbody(struct workload *w)
{
    native_nbody((struct vector *)w->inputs[0], (struct vector *)w->output, w->size);
}

static void run_product(struct workload *w)
{
    native_product(w->inputs[0], w->inputs[1], w->output, w->size);
}

static void run_sum(struct workload *w)
{
    native_sum(w->inputs[0], w->inputs[1], w->output, w->size);
}

static float *random_floats(size_t count)
{
    float *values;
    OK(cuMemAllocHost((void **)&values, count * sizeof *values));
    for (size_t i = 0; i < count; i++)
        values[i] = (float)drand48();
    return values;
}

/* The kernel fuses multiplications and additions, so the last bits differ. */
static void check_results(struct workload *w)
{
    size_t bytes = w->output_count * sizeof *w->output;
    float *expected = random_floats(w->output_count);
    w->native(w);
    memcpy(expected, w->output, bytes);
    memset(w->output, 0, bytes);
    launch(w);
    for (size_t i = 0; i < w->output_count; i++)
        REQUIRE(fabsf(w->output[i] - expected[i]) <= 0.05F + 1e-4F * fabsf(expected[i]));
    OK(cuMemFreeHost(expected));
}

static bool compare(CUmodule module, struct workload *w, size_t input_count)
{
    OK(cuModuleGetFunction(&w->kernel, module, w->name));
    for (size_t i = 0; i < input_count; i++) {
        w->inputs[i] = random_floats(w->output_count);
        w->parameters[i] = &w->inputs[i];
    }
    w->output = random_floats(w->output_count);
    w->parameters[input_count] = &w->output;
    w->parameters[input_count + 1] = &w->size;
    check_results(w);

    struct times native = {INFINITY, INFINITY}, device = native;
    for (int run = 0; run < RUNS; run++) {
        time_once(w->native, w, &native);
        time_once(launch, w, &device);
    }
    printf("%-8s C %6.1f ms, kernel %6.1f ms: %.2f times (CPU time: %.2f times); target %.0f\n", w->name,
           1e3 * native.wall, 1e3 * device.wall, device.wall / native.wall, device.cpu / native.cpu, w->target);
    return device.wall <= w->target * native.wall;
}

static void *map_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    struct stat status;
    REQUIRE(file && fstat(fileno(file), &status) == 0);
    void *image = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    REQUIRE(image != MAP_FAILED && fclose(file) == 0);
    return image;
}

/* Returns the seconds that the module took, and in `ready` those until every one of its kernels could run. */
static double load_once(const void *image, double *ready, unsigned *count)
{
    CUmodule module;
    CUfunction kernels[MAX_KERNELS];
    double start = now();
    OK(cuModuleLoadData(&module, image));
    double loaded = now() - start;
    OK(cuModuleGetFunctionCount(count, module));
    REQUIRE(*count <= MAX_KERNELS);
    OK(cuModuleEnumerateFunctions(kernels, *count, module));
    for (unsigned i = 0; i < *count; i++)
        OK(cuFuncLoad(kernels[i]));
    *ready = now() - start;
    OK(cuModuleUnload(module));
    return loaded;
}

static bool time_loading(const char *name, const void *image)
{
    double first, loaded = INFINITY, ready = INFINITY;
    unsigned count;
    load_once(image, &first, &count);
    for (int run = 0; run < RUNS; run++) {
        double seconds;
        loaded = fmin(loaded, load_once(image, &seconds, &count));
        ready = fmin(ready, seconds);
    }
    printf("%-8s %u kernels: compiled in %.2f s; cached, loads in %.2f ms, all ready in %.2f ms; target %d\n", name,
           count, first, 1e3 * loaded, 1e3 * ready, MAX_LOAD_MILLISECONDS);
    return 1e3 * ready < MAX_LOAD_MILLISECONDS;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    void *kernels = map_file(argv[1]);
    bool met = time_loading("small", kernels);
    met &= time_loading("thrust", map_file(argv[2]));

    struct workload nbody = {.name = "nbody",
                             .target = 2,
                             .native = run_nbody,
                             .grid = {BODIES / NBODY_BLOCK, 1},
                             .block = {NBODY_BLOCK, 1},
                             .size = BODIES,
                             .output_count = 4 * BODIES};
    struct workload product = {.name = "product",
                               .target = 5,
                               .native = run_product,
                               .grid = {ORDER / TILE, ORDER / TILE},
                               .block = {TILE, TILE},
                               .size = ORDER,
                               .output_count = ORDER * ORDER};
    struct workload stride = {.name = "stride",
                              .target = 10,
                              .native = run_sum,
                              .grid = {32, 1},
                              .block = {256, 1},
                              .size = SUMMANDS,
                              .output_count = SUMMANDS};
    CUmodule module;
    OK(cuModuleLoadData(&module, kernels));
    met &= compare(module, &nbody, 1);
    met &= compare(module, &product, 2);
    met &= compare(module, &stride, 2);
    return !met;
}
