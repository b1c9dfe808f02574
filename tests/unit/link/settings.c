/* Addresses and option values, as people type them. */
#include "base/options.h"
#include "link/net.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void addresses_are_read(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"gpu7", "gpu7", "gpu7:8308"},  {" gpu7:09\r\n", "gpu7", "gpu7:9"},       {"[::1]:65535", "::1", "[::1]:65535"},
        {"[::1]", "::1", "[::1]:8308"}, {"fe80::1", "fe80::1", "[fe80::1]:8308"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct net_name name;
        assert_int_equal(net_parse_name(cases[i][0], &name), 0);
        assert_string_equal(name.host, cases[i][1]);
        assert_string_equal(name.text, cases[i][2]);
    }
}

static void bad_addresses_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {"",       ":1",  "a:",  "a:65536", "a:-1", "a:1x",     "[::1",
                                        "[::1]x", "a b", "a,b", "a:1,b:2", "a/0",  "tcp://a:1"};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(net_parse_name(cases[i], &(struct net_name){0}), -EINVAL);
}

static void sizes_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t size;
    } cases[] = {{"0", 0},
                 {"12", 12},
                 {"12 B", 12},
                 {"3k", 3072},
                 {"8G", 8ULL << 30},
                 {"8 GiB", 8ULL << 30},
                 {" 8gb\r", 8ULL << 30},
                 {"1.5M", 3 << 19}};
    uint64_t size;
    for (size_t i = 0; i < COUNT(cases); i++) {
        option_set(OPTION_CACHE_SIZE, cases[i].text);
        assert_int_equal(option_size(OPTION_CACHE_SIZE, &size), 0);
        assert_int_equal(size, cases[i].size);
    }
    static const char *const bad[] = {"G", "-1", "1e3", "0x10", "8 GG", "1,5G", "1.2.3", "inf", "99999999999T", "."};
    for (size_t i = 0; i < COUNT(bad); i++) {
        option_set(OPTION_CACHE_SIZE, bad[i]);
        assert_int_equal(option_size(OPTION_CACHE_SIZE, &size), -EINVAL);
    }
}

static void a_flag_beats_a_variable_which_beats_the_default(void **state)
{
    (void)state;
    unsigned choice;
    setenv("YONDER_TRANSPORT", "", 1);
    assert_string_equal(option_text(OPTION_TRANSPORT), "auto");
    setenv("YONDER_TRANSPORT", " SHM ", 1);
    assert_int_equal(option_choice(OPTION_TRANSPORT, &choice), 0);
    assert_int_equal(choice, 2);
    option_set(OPTION_TRANSPORT, "tc");
    assert_int_equal(option_choice(OPTION_TRANSPORT, &choice), -EINVAL);
}

static void numbers_and_switches_are_strict(void **state)
{
    (void)state;
    static const char *const bad[] = {"-1", "0", "65", "1.5", "two", "18446744073709551617"};
    for (size_t i = 0; i < COUNT(bad); i++) {
        option_set(OPTION_WARM, bad[i]);
        assert_int_equal(option_number(OPTION_WARM, 1, 64, &(unsigned){0}), -EINVAL);
    }
    bool on = true;
    option_set(OPTION_NO_ENCRYPT, "False");
    assert_int_equal(option_switch(OPTION_NO_ENCRYPT, &on), 0);
    assert_false(on);
    option_set(OPTION_NO_ENCRYPT, "maybe");
    assert_int_equal(option_switch(OPTION_NO_ENCRYPT, &on), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_read),
        cmocka_unit_test(bad_addresses_are_refused),
        cmocka_unit_test(sizes_are_read),
        cmocka_unit_test(a_flag_beats_a_variable_which_beats_the_default),
        cmocka_unit_test(numbers_and_switches_are_strict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
