/* What a kernel's printf writes. */
#include "ptx_support.h"

#include <sys/mman.h>
#include <unistd.h>

/* Its parameter points at a format and at the arguments. */
static const char ptx[] = MODULE(".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);\n",
                                 "ld.global.v2.u64 {%rd1, %rd2}, [%rd0]; call (%r0), vprintf, (%rd1, %rd2);");

static void expect(const char *format, const void *arguments, uint32_t threads, const char *expected)
{
    _Alignas(16) const void *call[] = {format, arguments};
    char printed[256] = {0};
    struct ptx_error error;
    int file = memfd_create("stdout", 0);
    int real = dup(STDOUT_FILENO);
    assert_true(file >= 0 && real >= 0 && fflush(stdout) == 0);
    dup2(file, STDOUT_FILENO);
    CUresult result = run_image(ptx, call, (struct ptx_launch){.block = {threads}}, &error);
    dup2(real, STDOUT_FILENO);
    assert_int_equal(result, CUDA_SUCCESS);
    assert_true(pread(file, printed, sizeof printed - 1, 0) >= 0);
    close(file);
    close(real);
    assert_string_equal(printed, expected);
}

static void arguments_are_aligned_to_their_size(void **state)
{
    (void)state;
    struct {
        int small;
        long long large;
        int letter;
        double real;
        const char *text;
        int width, padded, narrow;
    } arguments = {-7, 1LL << 40, 'x', 2.5, "abcdef", 5, 42, 0x1ff};
    expect("%d %lld %c %+.2f [%-4.3s] %0*d %#hhx 100%%\n", &arguments, 1,
           "-7 1099511627776 x +2.50 [abc ] 00042 0xff 100%\n");
}

static void every_thread_prints(void **state)
{
    (void)state;
    expect("ab", NULL, 3, "ababab");
}

static void what_is_no_conversion_stays_text(void **state)
{
    (void)state;
    expect("%n %y %", NULL, 1, "%n %y %");
    expect(NULL, NULL, 1, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arguments_are_aligned_to_their_size),
        cmocka_unit_test(every_thread_prints),
        cmocka_unit_test(what_is_no_conversion_stays_text),
    };
    open_scratch_cache();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    remove_scratch_cache();
    return failures;
}
