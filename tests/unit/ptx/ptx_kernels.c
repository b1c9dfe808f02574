/* Runs the tests that are kernels: the files of kernels/, as CMake compiled them in several ways. */
#include "kernels/test.h"
#include "ptx/program.h"
#include "ptx/run/heap.h"
#include "ptx_support.h"

static void every_thread_finishes(void **state)
{
    struct ptx_kernel *kernel = *state;
    struct scratch *scratch = calloc(1, sizeof *scratch);
    static struct heap heap;
    struct ptx_launch launch = {.grid = {BLOCKS, 1, 1},
                                .block = {THREADS, 1, 1},
                                .dynamic_shared_bytes = DYNAMIC_SHARED_BYTES,
                                .params = &scratch,
                                .heap = &heap,
                                .cooperative = strstr(kernel->name, "cooperative") == kernel->name};
    struct ptx_error error;
    CUresult result = ptx_kernel_run(kernel, &launch, &error);
    unsigned finished = scratch->finished;
    free(scratch);
    if (result != CUDA_SUCCESS)
        fail_msg("%s", error.text);
    assert_int_equal(finished, BLOCKS * THREADS);
}

static int run_file(const char *path)
{
    enum { MAX_TESTS = 64 };
    char *image = read_file(path);
    struct ptx_error error = {"cannot read it"};
    struct ptx_program *program;
    if (!image || ptx_program_load(image, &error, &program) != CUDA_SUCCESS) {
        print_error("%s: %s\n", path, error.text);
        free(image);
        return 1;
    }
    struct CMUnitTest tests[MAX_TESTS];
    size_t count = 0;
    for (size_t i = 0; i < ptx_program_kernel_count(program) && count < MAX_TESTS; i++) {
        struct ptx_kernel *kernel = ptx_program_kernel(program, i);
        if (kernel->name[0] != '_') /* CUB brings one of its own */
            tests[count++] = (struct CMUnitTest){kernel->name, every_thread_finishes, NULL, NULL, kernel};
    }
    print_message("%s\n", path);
    int failures = _cmocka_run_group_tests(path, tests, count, NULL, NULL);
    ptx_program_destroy(program);
    free(image);
    return failures || !count || count == MAX_TESTS;
}

int main(int argc, char **argv)
{
    int failed = 0;
    open_scratch_cache();
    for (int i = 1; i < argc; i++)
        failed |= run_file(argv[i]);
    remove_scratch_cache();
    return failed || argc < 2;
}
