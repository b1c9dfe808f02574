/* Addresses and option values, as people type them. */
#include "base/options.h"
#include "base/parse/duration.h"
#include "link/servers.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static int read_list(const char *text, struct server_list *list)
{
    option_set(OPTION_SERVER, text);
    return servers_read(list);
}

static void lists_are_read(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"gpu[01-03,07]", "gpu01:8308 gpu02:8308 gpu03:8308 gpu07:8308 "},
        {"gpu[9-10]:1,a", "gpu9:1 gpu10:1 a:8308 "},
        {"gpu[099-100, 5]", "gpu099:8308 gpu100:8308 gpu5:8308 "},
        {"r[1-2]g[3-4].lab", "r1g3.lab:8308 r1g4.lab:8308 r2g3.lab:8308 r2g4.lab:8308 "},
        {"[::1]:[7-8] 10.0.0.[1]", "[::1]:7 [::1]:8 10.0.0.1:8308 "},
        {"gpu[1-2]/[0-1]", "gpu1:8308/0/1 gpu2:8308/0/1 "},
        {"a\n# b is under repair, see a/b [now\nc# old\r; d\ne", "a:8308 c:8308 e:8308 "},
        {"\xef\xbb\xbf\"a\",\xc2\xa0'b'; c;\r\n", "a:8308 b:8308 c:8308 "},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct server_list list;
        assert_int_equal(read_list(cases[i][0], &list), 0);
        char text[200] = "", *end = text;
        for (const struct server_entry *entry = list.entries; entry < list.entries + list.count; entry++) {
            end = stpcpy(end, entry->name.text);
            for (unsigned j = 0; j < entry->devices.count; j++)
                end += snprintf(end, 5, "/%u", entry->devices.numbers[j]);
            end = stpcpy(end, " ");
        }
        assert_string_equal(text, cases[i][1]);
        free(list.entries);
    }
}

static void slips_in_lists_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "# none",
        "gpu[4-1]",
        "gpu[1-",
        "gpu[]",
        "gpu[1,]",
        "gpu[a-c]",
        "gpu[1-2",
        "gpu1]",
        "gpu{1..4}",
        "a 8308",
        "a: 8308",
        "a/0,1",
        "a slots=4",
        "ann@a",
        "tcp://a",
        "a:0",
        "a ; b",
        "- a",
        "10.0.1",
        "a // b",
        "a/0 b",
        "10.0.0.[09]",
        "g[1\n-2]",
        "g[0-4096]",
        "g[1-4096],a",
        "g[0-999999999][0-999999999][0-999999999]",
        "g[1-99999999999999999999]",
    };
    struct server_list list;
    for (size_t i = 0; i < COUNT(cases); i++)
        if (read_list(cases[i], &list) != -EINVAL)
            fail_msg("took %s", cases[i]);
    assert_int_equal(read_list("r[1-64]g[1-64]", &list), 0);
    assert_int_equal(list.count, SERVERS_MAX);
    free(list.entries);
}

static void durations_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *text, *shown;
    } cases[] = {{"0", "0 s"},       {"90s", "90 s"},     {" 1.5 Hours\r", "90 min"}, {"1h30m", "90 min"},
                 {"1d 12h", "36 h"}, {"02:00:00", "2 h"}, {"2-00:00:00", "2 d"},      {"0.5s", "0.5 s"}};
    double seconds;
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_true(duration_parse(cases[i].text, &seconds));
        assert_string_equal(DURATION_TEXT(seconds), cases[i].shown);
    }
    static const char *const bad[] = {"",     "2", "30:00",  "1h30",    "1m1h",     "-1h",
                                      "1,5h", "h", "1.2.3s", "1:60:00", "2 months", "9999d"};
    for (size_t i = 0; i < COUNT(bad); i++)
        if (duration_parse(bad[i], &seconds))
            fail_msg("took %s", bad[i]);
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
        cmocka_unit_test(lists_are_read),
        cmocka_unit_test(slips_in_lists_are_refused),
        cmocka_unit_test(durations_are_read),
        cmocka_unit_test(sizes_are_read),
        cmocka_unit_test(a_flag_beats_a_variable_which_beats_the_default),
        cmocka_unit_test(numbers_and_switches_are_strict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
