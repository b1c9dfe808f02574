/* Bad images and failing kernels: each gets CUDA's error code and a line that names the cause. */
#include "ptx_support.h"

#include <lz4.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#define STORE_42 "st.global.u32 [%rd0], 42;"

static void expect(const void *image, struct ptx_launch launch, CUresult result, const char *text)
{
    uint64_t words[4] = {0};
    struct ptx_error error = {""};
    CUresult seen = run_image(image, words, launch, &error);
    if (seen != result)
        fail_msg("got %d (%s), not %d (%s)", seen, error.text, result, text);
    assert_contains(error.text, text);
}

static void expect_42(const void *image)
{
    uint32_t word = 0;
    struct ptx_error error;
    if (run_image(image, &word, (struct ptx_launch){0}, &error) != CUDA_SUCCESS)
        fail_msg("%s", error.text);
    assert_int_equal(word, 42);
}

static const struct ptx_launch one_thread = {.grid = {1, 1, 1}};

/* First of the tests that run a kernel: cmocka replaces the handler of SIGSEGV at the start of each. */
static void a_kernels_faults_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *ptx;
        CUresult result;
        const char *text;
    } cases[] = {
        {KERNEL("st.global.u32 [16], 1;"), CUDA_ERROR_ILLEGAL_ADDRESS, "illegal address 0x10"},
        {KERNEL("mov.u32 %r0, 400000; st.shared.u32 [%r0], 1;"), CUDA_ERROR_ILLEGAL_ADDRESS, "illegal address"},
        {KERNEL("st.global.u32 [%rd0+2], 1;"), CUDA_ERROR_MISALIGNED_ADDRESS, "not a multiple"},
        {KERNEL("trap;"), CUDA_ERROR_LAUNCH_FAILED, "trap"},
        {MODULE(".func down() { call down, (); ret; }\n", "call down, ();"), CUDA_ERROR_LAUNCH_FAILED,
         "stack overflowed"},
        {MODULE(".global .b8 text[2] = {120};\n.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, "
                ".param .b64 d, .param .b64 e);\n",
                "mov.u64 %rd1, text; call __assertfail, (%rd1, %rd1, 1, %rd1, 1);"),
         CUDA_ERROR_ASSERT, "assertion"},
        {KERNEL("mov.u32 %r0, %tid.x; setp.eq.u32 %p0, %r0, 0; @%p0 bar.warp.sync 3; @!%p0 bar.sync 0;"),
         CUDA_ERROR_LAUNCH_FAILED, "wait for each other for ever"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(cases[i].ptx, (struct ptx_launch){.block = {2}}, cases[i].result, cases[i].text);

    atomic_bool abort = true;
    uint32_t word;
    struct ptx_error error;
    assert_int_equal(run_image(KERNEL("again: bra again;"), &word, (struct ptx_launch){.abort = &abort}, &error),
                     CUDA_ERROR_LAUNCH_FAILED);
    expect_42(KERNEL(STORE_42));
}

static void malformed_ptx_gives_line_and_column(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "line 1, column 1: expected .version"},
        {"int main() {}", "line 1, column 1: expected .version"},
        {".version 8.0\n.target sm_75\n.address_size 32\n", "line 3, column 15: expected .address_size 64"},
        {HEADER ".entry k() {\n  ret;\n", "line 6, column 1: expected an instruction, a declaration or \"}\", but"},
        {HEADER "/* open", "line 4, column 1: this comment never ends"},
        {HEADER ".entry k() { ret; }\n.entry k() { ret; }", "line 5, column 8: \"k\" is defined twice"},
        {KERNEL("  frobnicate.u32 %r0;"), "line 7, column 3: \"frobnicate\" is not a PTX instruction"},
        {KERNEL("add.u32 %r0, %r1, %r9;"), "line 7, column 19: "},
        {KERNEL("add.u32 %r0, %r1 %r2;"), "line 7, column 18: "},
        {KERNEL("bra nowhere;"), "line 7, column 5: "},
        {KERNEL("add.u32 %r0, %r1;"), "line 7, column 1: this instruction takes 3 operands, not 2"},
        {KERNEL("add.u64 %r0, %r1, %r2;"), "line 7, column 1: a .b32 register cannot be a .u64 operand"},
        {KERNEL("mov.u32 1, %r0;"), "line 7, column 1: the destination must be a register"},
        {KERNEL("mov.u64 %rd1, 0x10000000000000000;"), "line 7, column 15: this number does not fit"},
        {KERNEL("mov.f32 %f0, 0f3f80;"), "line 7, column 14: 0f takes exactly 8"},
        {KERNEL("mov.u32 %r0, \xe2\x88\x92 1;"), "line 7, column 14: byte 0xe2"},
        {MODULE(".shared .b8 all[300000];\n", "st.shared.u8 [all], 0;"), "300000 bytes of shared memory"},
        {MODULE(".extern .func absent();\n", "call absent, ();"), "line 8, column 1: the function absent is not"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(cases[i][0], one_thread, CUDA_ERROR_INVALID_PTX, cases[i][1]);
}

static void deep_nesting_is_refused(void **state)
{
    (void)state;
    enum { DEPTH = 1000000 };
    static const char *const starts[] = {HEADER ".entry k() {", HEADER ".entry k() { .reg .b32 r; mov.b32 r, ",
                                         HEADER ".global .b32 v[1] = "};
    char *text = malloc(DEPTH + 1);
    for (size_t i = 0; i < COUNT(starts); i++) {
        for (const char *opener = "{(-"; *opener; opener++) {
            memset(text, *opener, DEPTH);
            memcpy(text, starts[i], strlen(starts[i]));
            text[DEPTH] = '\0';
            expect(text, one_thread, CUDA_ERROR_INVALID_PTX, "PTX line 4");
        }
    }
    free(text);
}

/* A module that is cut short anywhere before its last brace is refused or lacks its kernel. */
static void truncated_ptx_never_runs(void **state)
{
    (void)state;
    static const char whole[] = MODULE(".const .b32 table[2] = {1, 2};\n", "@!%p0 bra end; end: " STORE_42);
    for (size_t length = 0; length < sizeof whole - 2; length++) {
        char *part = strndup(whole, length);
        struct ptx_error error;
        struct ptx_program *program;
        CUresult result = ptx_program_load(part, &error, &program);
        free(part);
        if (result == CUDA_SUCCESS) {
            assert_int_equal(ptx_program_kernel_count(program), 0);
            ptx_program_destroy(program);
        } else {
            assert_int_equal(result, CUDA_ERROR_INVALID_PTX);
        }
    }
}

static void an_unsupported_instruction_is_named_and_spares_other_kernels(void **state)
{
    (void)state;
    expect(KERNEL("ldmatrix.sync.aligned.m8n8.x1.b16 {%r0}, [%r1];"), one_thread, CUDA_ERROR_INVALID_PTX,
           "line 7, column 1: the CPU device does not support the instruction ldmatrix.sync.aligned.m8n8.x1.b16.");
    expect(KERNEL("cvt.rn.satfinite.e4m3x2.f32 %r0, %f0, %f1;"), one_thread, CUDA_ERROR_INVALID_PTX,
           "instruction cvt.rn.satfinite.e4m3x2.f32.");
    expect(KERNEL("add.wide.u32 %r0, %r1, %r2;"), one_thread, CUDA_ERROR_INVALID_PTX, "instruction add.wide.u32.");
    expect_42(MODULE(".entry other() { wgmma.fence.sync.aligned; }\n", STORE_42));
}

static void ptx_as_an_editor_saves_it_runs(void **state)
{
    (void)state;
    expect_42("\xef\xbb\xbf// caf\xc3\xa9\r\n.version 8.0\r\n.target sm_75\r\n.address_size 64\r\n"
              ".entry k(.param .u64 p)\r\n{\r\n\t.reg .b64 %rd0;\r\n\tld.param.u64 %rd0, [p];\r\n" STORE_42 "\r\n}");
}

/* The compiler here is a script that keeps its input and its arguments. */
static void no_text_of_the_ptx_reaches_the_compiler(void **state)
{
    (void)state;
    char script[64], kept[64];
    (void)snprintf(script, sizeof script, "%s/cc", scratch_cache);
    (void)snprintf(kept, sizeof kept, "%s/cc.kept", scratch_cache);
    FILE *file = fopen(script, "w");
    assert_true(file && fputs("#!/bin/sh\necho \"$@\" >$0.kept\ntee -a $0.kept | cc \"$@\"\n", file) >= 0);
    assert_true(fclose(file) == 0 && chmod(script, 0700) == 0 && setenv("YONDER_CC", script, 1) == 0);
    expect_42(MODULE(".file 1 \"marked `id` */\"\n.global .b32 marked$variable = 40;\n"
                     ".func (.reg .b32 marked_result) marked_function() { mov.b32 marked_result, 2; ret; }\n",
                     ".reg .b32 %marked; .shared .b32 marked_cell; .pragma \"marked\"; // marked\n"
                     "marked_label: call (%marked), marked_function, (); st.shared.b32 [marked_cell], 0;\n"
                     "ld.global.b32 %r0, [marked$variable]; add.u32 %r0, %r0, %marked; st.global.u32 [%rd0], %r0;"));
    unsetenv("YONDER_CC");
    char *text = read_file(kept);
    assert_non_null(text);
    assert_contains(text, "function0");
    assert_null(strstr(text, "marked"));
    free(text);
}

static void a_missing_or_failing_compiler_is_named(void **state)
{
    (void)state;
    static const char ptx[] = KERNEL("add.u32 %r0, 40, 2; st.global.u32 [%rd0], %r0;");
    setenv("YONDER_CC", "/nonexistent/cc", 1);
    expect(ptx, one_thread, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "cannot run \"/nonexistent/cc\"");
    setenv("YONDER_CC", "false", 1);
    expect(ptx, one_thread, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "the C compiler \"false\" failed");
    unsetenv("YONDER_CC");
    expect_42(ptx);
    setenv("YONDER_CC", "false", 1);
    expect_42(ptx); /* from the cache */
    unsetenv("YONDER_CC");
}

enum { KIND_PTX = 1, KIND_ELF = 2, FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000 };

struct fatbin {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entry_bytes;
    struct entry {
        uint16_t kind, version;
        uint32_t header_bytes;
        uint64_t padded_bytes;
        uint32_t compressed_bytes, unused1[2], sm, unused2[2];
        uint64_t flags, unused3, plain_bytes;
        char payload[512];
    } entries[2];
};

static struct entry entry(uint16_t kind, uint32_t sm, uint64_t flags, const char *text)
{
    struct entry e = {.kind = kind, .sm = sm, .flags = flags, .plain_bytes = strlen(text) + 1};
    e.header_bytes = offsetof(struct entry, payload);
    e.padded_bytes = sizeof e.payload;
    if (flags == FLAG_LZ4)
        e.compressed_bytes = LZ4_compress_default(text, e.payload, (int)e.plain_bytes, sizeof e.payload);
    else if (flags == FLAG_ZSTD)
        e.compressed_bytes = ZSTD_compress(e.payload, sizeof e.payload, text, e.plain_bytes, 1);
    else
        memcpy(e.payload, text, e.plain_bytes);
    return e;
}

static struct fatbin fatbin(struct entry first, struct entry second)
{
    return (struct fatbin){0xba55ed50, 1, offsetof(struct fatbin, entries), 2 * sizeof first, {first, second}};
}

static void fat_binaries_give_their_ptx_or_a_reason(void **state)
{
    (void)state;
    static const uint64_t packings[] = {0, FLAG_LZ4, FLAG_ZSTD};
    const struct entry cubin = entry(KIND_ELF, 75, 0, "\177ELF");
    for (size_t i = 0; i < COUNT(packings); i++) {
        struct fatbin image = fatbin(cubin, entry(KIND_PTX, 75, packings[i], KERNEL(STORE_42)));
        expect_42(&image);
        if (packings[i]) {
            image.entries[1].compressed_bytes /= 2;
            expect(&image, one_thread, CUDA_ERROR_INVALID_IMAGE, "does not decompress");
            image.entries[1].plain_bytes = 1ULL << 40;
            expect(&image, one_thread, CUDA_ERROR_INVALID_IMAGE, "impossible size");
        }
        image.entry_bytes--;
        expect(&image, one_thread, CUDA_ERROR_INVALID_IMAGE, "runs past its end");
    }
    struct fatbin image = fatbin(entry(KIND_PTX, 90, 0, KERNEL("trap;")), entry(KIND_PTX, 60, 0, KERNEL(STORE_42)));
    expect_42(&image);
    image = fatbin(cubin, cubin);
    expect(&image, one_thread, CUDA_ERROR_NO_BINARY_FOR_GPU, "nvcc -arch=compute_75, or use a real GPU");
    expect(cubin.payload, one_thread, CUDA_ERROR_NO_BINARY_FOR_GPU, "holds no PTX");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernels_faults_are_named),
        cmocka_unit_test(malformed_ptx_gives_line_and_column),
        cmocka_unit_test(deep_nesting_is_refused),
        cmocka_unit_test(truncated_ptx_never_runs),
        cmocka_unit_test(an_unsupported_instruction_is_named_and_spares_other_kernels),
        cmocka_unit_test(ptx_as_an_editor_saves_it_runs),
        cmocka_unit_test(no_text_of_the_ptx_reaches_the_compiler),
        cmocka_unit_test(a_missing_or_failing_compiler_is_named),
        cmocka_unit_test(fat_binaries_give_their_ptx_or_a_reason),
    };
    open_scratch_cache();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    remove_scratch_cache();
    return failures;
}
