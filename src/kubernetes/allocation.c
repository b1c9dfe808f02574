#include "kubernetes/allocation.h"

#include "kubernetes/names.h"

#include <stdio.h>
#include <string.h>

#define REFUSE(...) (snprintf(problem, PROBLEM_SIZE, __VA_ARGS__), false)

static bool has_text(const json_t *object, const char *name, const char *text, size_t length)
{
    const char *value = json_string_value(json_object_get(object, name));
    return value && strlen(value) == length && memcmp(value, text, length) == 0;
}

static json_t *find_named(const json_t *array, const char *name, size_t length)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (has_text(json_array_get(array, i), "name", name, length))
            return json_array_get(array, i);
    return NULL;
}

/* `name` is a request's, or "REQUEST/ALTERNATIVE". */
static bool names_capacity(json_t *claim, const char *name)
{
    json_t *requests = NULL, *amounts = NULL;
    size_t length = strcspn(name, "/");
    json_unpack(claim, "{s:{s:{s:o}}}", "spec", "devices", "requests", &requests);
    const json_t *request = find_named(requests, name, length);
    json_t *chosen = name[length] ? find_named(json_object_get(request, "firstAvailable"), name + length + 1,
                                               strlen(name + length + 1))
                                  : json_object_get(request, "exactly");
    json_unpack(chosen, "{s:{s:o}}", "capacity", "requests", &amounts);
    return json_object_size(amounts) > 0;
}

/* Returns the terms of a lease on this one device, but for the device; or null. */
static json_t *read_terms(json_t *claim, const json_t *result, const char *request)
{
    json_t *consumed = json_object_get(result, "consumedCapacity");
    if (!consumed || !names_capacity(claim, request))
        return json_pack("{s:b}", "exclusive", true);
    const char *memory_text, *share_text = "0";
    uint64_t memory, share;
    if (json_unpack(consumed, "{s:s, s?s}", "memory", &memory_text, "share", &share_text) < 0 ||
        !names_parse_quantity(memory_text, &memory) || !names_parse_quantity(share_text, &share) || !memory ||
        share > 100)
        return NULL;
    return json_pack("{s:I, s:I}", "memory", (json_int_t)memory, "share", (json_int_t)share);
}

/* One lease has the same terms on all its devices, and has no device twice. */
static bool may_join(const json_t *lease, const json_t *other, const char *device)
{
    static const char *const fields[] = {"memory", "share", "exclusive"};
    const json_t *terms = json_object_get(lease, "terms"), *other_terms = json_object_get(other, "terms");
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const json_t *one = json_object_get(terms, fields[i]), *another = json_object_get(other_terms, fields[i]);
        if (one != another && !json_equal(one, another))
            return false;
    }
    return json_equal(json_object_get(lease, "pool"), json_object_get(other, "pool")) &&
           json_equal(json_object_get(lease, "request"), json_object_get(other, "request")) &&
           !find_named(json_object_get(lease, "devices"), device, strlen(device));
}

static bool add_device(json_t *leases, json_t *claim, json_t *result, char *problem)
{
    const char *request, *pool, *device, *share_id = NULL;
    unsigned number;
    if (json_unpack(result, "{s:s, s:s, s:s, s?s}", "request", &request, "pool", &pool, "device", &device, "shareID",
                    &share_id) < 0 ||
        !names_parse_pool(pool, &(struct net_name){0}) || !names_parse_device(device, &number))
        return REFUSE("the claim has a device that Yonder's controller did not publish.");
    if (json_is_true(json_object_get(result, "adminAccess")))
        return REFUSE("request \"%.130s\" has adminAccess, which Yonder does not offer. Leave it out.", request);
    json_t *terms = read_terms(claim, result, request);
    json_object_set_new(terms, "devices", json_array());
    json_t *own = json_pack("{s:s, s:s#, s:o, s:[]}", "pool", pool, "request", request, (int)strcspn(request, "/"),
                            "terms", terms, "devices");
    if (!own)
        return REFUSE("request \"%.130s\" needs a memory of 1Mi or more, and a share of at most 100.", request);
    size_t index = 0;
    while (index < json_array_size(leases) && !may_join(json_array_get(leases, index), own, device))
        index++;
    if (index == json_array_size(leases))
        json_array_append(leases, own);
    json_decref(own);
    const json_t *lease = json_array_get(leases, index);
    json_array_append_new(json_object_get(json_object_get(lease, "terms"), "devices"), json_integer(number));
    json_array_append_new(json_object_get(lease, "devices"),
                          json_pack("{s:s, s:s*}", "name", device, "shareID", share_id));
    return index < LINK_MAX_SERVERS ||
           REFUSE("the claim takes more than %d leases. Ask for fewer devices, or for devices of fewer servers.",
                  LINK_MAX_SERVERS);
}

static bool is_ours(const json_t *object)
{
    return has_text(object, "driver", DRIVER_NAME, strlen(DRIVER_NAME));
}

static bool add_devices(json_t *leases, json_t *claim, char *problem)
{
    json_t *results = NULL, *configuration = NULL, *entry;
    size_t index;
    json_unpack(claim, "{s:{s:{s:{s?o, s?o}}}}", "status", "allocation", "devices", "results", &results, "config",
                &configuration);
    json_array_foreach(configuration, index, entry) if (is_ours(json_object_get(entry, "opaque"))) return REFUSE(
        "the claim or its class has parameters for " DRIVER_NAME ", which takes none. Ask for memory "
        "and share under capacity.requests.");
    json_array_foreach(results, index,
                       entry) if (is_ours(entry) && !add_device(leases, claim, entry, problem)) return false;
    return json_array_size(leases) > 0 || REFUSE("the claim has not been allocated any of Yonder's devices.");
}

json_t *allocation_plan(json_t *claim, char problem[PROBLEM_SIZE])
{
    json_t *leases = json_array();
    if (add_devices(leases, claim, problem))
        return leases;
    json_decref(leases);
    return NULL;
}

const char *allocation_pod(json_t *claim)
{
    const char *pod = "";
    json_unpack(claim, "{s:{s:[{s:s}]}}", "status", "reservedFor", "name", &pod);
    return pod;
}
