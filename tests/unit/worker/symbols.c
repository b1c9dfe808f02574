/* The variables that a move finds in what nvcc makes of variables.cu, and in PTX as people write it. */
#include "worker/move/symbols.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

static char found[1000];

/* Leaves the names in `found`, each with a space on both sides. */
static const char *list(const char *code, size_t size, unsigned major)
{
    struct buffer names = {0};
    const char *obstacle = symbols_list(code, size, major, &names);
    assert_in_range(names.size, 0, sizeof found - 2);
    memset(found, 0, sizeof found);
    *found = ' ';
    for (size_t i = 0; i < names.size; i++)
        found[i + 1] = (char)(names.bytes[i] ? names.bytes[i] : ' ');
    free(names.bytes);
    return obstacle;
}

static const char *list_file(const char *name, unsigned major)
{
    static char bytes[1 << 20];
    FILE *file = fopen(name, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return list(bytes, size, major);
}

static void each_kind_is_found_in_each_form(void **state)
{
    (void)state;
    static const char *const files[] = {"variables.cubin", "variables.ptx", "variables.fatbin"};
    static const char *const names[] = {" plain ", " local ", " constant ", " managed ", " _ZZ5countiE5calls "};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        assert_null(list_file(files[i], 9));
        for (size_t j = 0; j < sizeof names / sizeof *names; j++)
            assert_non_null(strstr(found, names[j]));
        assert_null(strstr(found, "shared"));
    }
    assert_null(list_file("heap.cubin", 9)); /* the address of malloc is the driver's business */
    assert_null(list_file("variables.fatbin", 8));
    assert_string_equal(found, " ");
}

static void code_with_hidden_state_is_refused(void **state)
{
    (void)state;
    assert_non_null(strstr(list_file("relocatable.cubin", 9), "relocatable"));
    static const char inner[] = ".entry k() { .global .u32 hidden; ret; }";
    assert_non_null(list(inner, sizeof inner, 9));
}

static void only_declarations_count_in_ptx(void **state)
{
    (void)state;
    static const char text[] = "// .global .u32 remark;\n.file 1 \"/.global a;\"\n"
                               ".visible .global .attribute(.managed) .align 8 .u64 a[2] = {1, generic(c)}, b;\n"
                               "/* .const x; */ .const.align 4 .b8 c[4];\n"
                               ".entry k(.param .u64 .ptr .global .align 1 p) { ld.global.u32 r, [a]; }";
    assert_null(list(text, sizeof text, 9));
    assert_string_equal(found, " a b c ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_is_found_in_each_form),
        cmocka_unit_test(code_with_hidden_state_is_refused),
        cmocka_unit_test(only_declarations_count_in_ptx),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
