/* Names and amounts, and the way from a server's status through a claim to its leases. */
#include "kubernetes/allocation.h"
#include "kubernetes/names.h"
#include "kubernetes/slices.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* JSON with single quotes. */
static json_t *parse(const char *text)
{
    char *copy = strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(copy, 0, NULL);
    free(copy);
    assert_non_null(value);
    return value;
}

static void expect(const json_t *value, const char *text)
{
    json_t *expected = parse(text);
    char *got = json_dumps(value, JSON_SORT_KEYS), *wanted = json_dumps(expected, JSON_SORT_KEYS);
    assert_string_equal(got, wanted);
    free(got);
    free(wanted);
    json_decref(expected);
}

static void a_pool_names_its_server(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"GPU7.example.org", "gpu7.example.org/8308", "gpu7.example.org:8308"},
        {"10.0.0.7:9000", "10.0.0.7/9000", "10.0.0.7:9000"},
        {"ipv6:1", "ipv6/1", "ipv6:1"},
        {"[fd00::]:9000", "ipv6/fd000000000000000000000000000000/9000", "[fd00::]:9000"},
    };
    struct net_name name;
    char pool[NAMES_SIZE];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(net_parse_name(cases[i][0], &name), 0);
        assert_true(names_format_pool(&name, pool));
        assert_string_equal(pool, cases[i][1]);
        assert_true(names_parse_pool(pool, &name));
        assert_string_equal(name.text, cases[i][2]);
    }
    assert_int_equal(net_parse_name("gpu_7", &name), 0);
    assert_false(names_format_pool(&name, pool));
    for (const char *const *bad = (const char *const[]){"", "gpu7", "gpu7/", "/1", "a/b/1", "ipv6/00/1", "../1", NULL};
         *bad; bad++)
        assert_false(names_parse_pool(*bad, &name));
}

static void quantities_are_exact(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t factor;
    } units[] = {{"", 1},         {"k", 1000},     {"M", 1000000},  {"G", 1000000000}, {"e6", 1000000},
                 {"Ki", 1 << 10}, {"Mi", 1 << 20}, {"Gi", 1 << 30}, {"Ti", 1ULL << 40}};
    unsigned short seed[3] = {19};
    char text[40];
    uint64_t value;
    for (int round = 0; round < 2000; round++) {
        uint64_t number = (uint64_t)nrand48(seed) % 1000000;
        size_t unit = (size_t)nrand48(seed) % (sizeof units / sizeof *units);
        snprintf(text, sizeof text, "%lu%s", number, units[unit].text);
        assert_true(names_parse_quantity(text, &value));
        assert_int_equal(value, number * units[unit].factor);
        snprintf(text, sizeof text, "%lum", number);
        assert_true(names_parse_quantity(text, &value));
        assert_int_equal(value, (number + 999) / 1000);
    }
    for (const char *const *bad = (const char *const[]){"", "Gi", "-1", "1 ", "1GB", "1e", "8Ei", "1e19", NULL}; *bad;
         bad++)
        assert_false(names_parse_quantity(*bad, &value));
}

static json_t *plan(const char *requests, const char *results, char *problem)
{
    char text[4000];
    snprintf(text, sizeof text,
             "{'spec': {'devices': {'requests': [%s]}}, 'status': {'allocation': {'devices': {'results': [%s]}}}}",
             requests, results);
    json_t *claim = parse(text), *leases = allocation_plan(claim, problem);
    json_decref(claim);
    return leases;
}

#define RESULT(request, pool, device, rest)                                                                            \
    "{'driver': '" DRIVER_NAME "', 'request': '" request "', 'pool': '" pool "', 'device': 'device-" device "'" rest "}"
#define PART ", 'consumedCapacity': {'memory': '1536Mi', 'share': '30'}"

static void whole_devices_take_a_lease_for_each_server_and_request(void **state)
{
    (void)state;
    char problem[PROBLEM_SIZE];
    json_t *leases = plan("{'name': 'a', 'exactly': {}}, {'name': 'b', 'exactly': {}}",
                          RESULT("a", "x/1", "3", PART) "," RESULT("a", "y/1", "0", "") "," RESULT(
                              "a", "x/1", "1", "") "," RESULT("b", "x/1", "2", "") ", {'driver': 'nic.example.org'}",
                          problem);
    expect(leases, "[{'pool': 'x/1', 'request': 'a', 'terms': {'exclusive': true, 'devices': [3, 1]},"
                   "  'devices': [{'name': 'device-3'}, {'name': 'device-1'}]},"
                   " {'pool': 'y/1', 'request': 'a', 'terms': {'exclusive': true, 'devices': [0]},"
                   "  'devices': [{'name': 'device-0'}]},"
                   " {'pool': 'x/1', 'request': 'b', 'terms': {'exclusive': true, 'devices': [2]},"
                   "  'devices': [{'name': 'device-2'}]}]");
    json_decref(leases);
}

static void two_parts_of_one_device_take_two_leases(void **state)
{
    (void)state;
    char problem[PROBLEM_SIZE];
    json_t *leases =
        plan("{'name': 'a', 'firstAvailable': [{'name': 'big'}, {'name': 'small', 'capacity': {'requests': {'memory': "
             "'1.5Gi'}}}]}",
             RESULT("a/small", "x/1", "0", PART ", 'shareID': 's'") "," RESULT("a/small", "x/1", "0", PART), problem);
    assert_int_equal(json_array_size(leases), 2);
    expect(json_array_get(leases, 0),
           "{'pool': 'x/1', 'request': 'a', 'devices': [{'name': 'device-0', 'shareID': 's'}],"
           " 'terms': {'memory': 1610612736, 'share': 30, 'devices': [0]}}");
    json_decref(leases);
}

static void what_cannot_be_served_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "has not been allocated"},
        {RESULT("a", "x", "0", ""), "did not publish"},
        {RESULT("a", "x/1", "99", ""), "did not publish"},
        {RESULT("a", "x/1", "0", ", 'adminAccess': true"), "adminAccess"},
        {RESULT("a", "x/1", "0", ", 'consumedCapacity': {'memory': '0'}"), "1Mi or more"},
    };
    char problem[PROBLEM_SIZE];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(
            plan("{'name': 'a', 'exactly': {'capacity': {'requests': {'memory': '0'}}}}", cases[i][0], problem));
        assert_non_null(strstr(problem, cases[i][1]));
    }
}

static void a_slice_has_what_other_leases_leave(void **state)
{
    (void)state;
    json_t *status =
        parse("{'kind': 'gpu', 'server': 'x:1', 'devices': ["
              " {'number': 0, 'memory': 4294967296, 'outside': {'leases': 1, 'exclusive': true}},"
              " {'number': 1, 'memory': 4294967296, 'outside': {'leases': 1, 'memory': 4294967295}},"
              " {'number': 2, 'memory': 4294967296, 'name': 'H100', 'uuid': 'u', 'compute_capability': [9, 0],"
              "  'outside': {'leases': 2, 'memory': 1073741825, 'share': 100}}]}");
    json_t *labels = json_object(), *spec = slices_describe("x/1", status, labels, true);
    expect(json_object_get(spec, "devices"),
           "[{'name': 'device-2', 'allowMultipleAllocations': true, 'bindsToNode': true,"
           "  'attributes': {'kind': {'string': 'gpu'}, 'server': {'string': 'x:1'}, 'model': {'string': 'H100'},"
           "   'uuid': {'string': 'u'}, 'memoryMiB': {'int': 4096}, 'computeCapability': {'version': '9.0.0'},"
           "   'leasedOutside': {'bool': true}},"
           "  'capacity': {'share': {'value': '0', 'requestPolicy': {'default': '0', 'validRange': {'min': '0'}}},"
           "   'memory': {'value': '2816Mi', 'requestPolicy': {'default': '2816Mi', 'validRange': {'min': '1Mi'}}}}}]");
    json_object_set_new(status, "draining", json_true());
    assert_null(slices_describe("x/1", status, labels, true));
    json_decref(spec);
    json_decref(labels);
    json_decref(status);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_names_its_server),
        cmocka_unit_test(quantities_are_exact),
        cmocka_unit_test(whole_devices_take_a_lease_for_each_server_and_request),
        cmocka_unit_test(two_parts_of_one_device_take_two_leases),
        cmocka_unit_test(what_cannot_be_served_is_named),
        cmocka_unit_test(a_slice_has_what_other_leases_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
