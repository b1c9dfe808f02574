#include "kubernetes/slices.h"

#include "base/buffer.h"
#include "base/text.h"
#include "kubernetes/names.h"
#include "kubernetes/settings.h"

enum {
    MIB = 1 << 20,
    MOST_TEXT = 64, /* of an attribute */
    /* What other leases use goes up and down. Counting it in steps keeps that from rewriting the slice. */
    MEMORY_STEP = 256 * MIB,
};

static json_int_t integer(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static json_t *text_attribute(const json_t *object, const char *name)
{
    const char *value = json_string_value(json_object_get(object, name));
    char text[MOST_TEXT + 1];
    text_clean(text, sizeof text, value ? value : "");
    return json_pack("{s:s}", "string", text);
}

static json_t *describe_attributes(const json_t *status, const json_t *device)
{
    const json_t *capability = json_object_get(device, "compute_capability");
    return json_pack("{s:o, s:o, s:o, s:o, s:{s:I}, s:{s:o}, s:{s:b}}", "kind", text_attribute(status, "kind"),
                     "server", text_attribute(status, "server"), "model", text_attribute(device, "name"), "uuid",
                     text_attribute(device, "uuid"), "memoryMiB", "int", integer(device, "memory") / MIB,
                     "computeCapability", "version",
                     json_sprintf("%lld.%lld.0", json_integer_value(json_array_get(capability, 0)),
                                  json_integer_value(json_array_get(capability, 1))),
                     "leasedOutside", "bool", integer(json_object_get(device, "outside"), "leases") > 0);
}

/* A request that names no memory takes all of it, and so the whole device. One that names no share reserves none. */
static json_t *describe_capacity(json_int_t mebibytes, json_int_t share)
{
    json_t *memory = json_sprintf("%lldMi", mebibytes);
    return json_pack("{s:{s:O, s:{s:o, s:{s:s}}}, s:{s:o, s:{s:s, s:{s:s, s:s*}}}}", "memory", "value", memory,
                     "requestPolicy", "default", memory, "validRange", "min", "1Mi", "share", "value",
                     json_sprintf("%lld", share), "requestPolicy", "default", "0", "validRange", "min", "0", "step",
                     share ? "1" : NULL);
}

/* The scheduler subtracts the cluster's own claims, so only the leases from outside it are subtracted here. The API
 * server drops a field whose feature gate is off, as that of bindsToNode may be. */
static json_t *describe_device(const json_t *status, const json_t *device, bool sharing)
{
    const json_t *outside = json_object_get(device, "outside");
    json_int_t taken = (json_int_t)round_up((size_t)integer(outside, "memory"), MEMORY_STEP);
    json_int_t mebibytes = integer(device, "memory") / MIB - taken / MIB;
    if (!outside || json_is_true(json_object_get(outside, "exclusive")) || mebibytes <= 0)
        return NULL;
    json_t *description =
        json_pack("{s:o, s:o, s:b}", "name", json_sprintf(NAMES_DEVICE_PREFIX "%lld", integer(device, "number")),
                  "attributes", describe_attributes(status, device), "bindsToNode", true);
    if (sharing)
        json_object_update_new(description, json_pack("{s:b, s:o}", "allowMultipleAllocations", true, "capacity",
                                                      describe_capacity(mebibytes, 100 - integer(outside, "share"))));
    return description;
}

static json_t *select_nodes(json_t *labels)
{
    if (json_object_size(labels) == 0)
        return json_pack("{s:b}", "allNodes", true);
    json_t *expressions = json_array(), *value;
    const char *name;
    json_object_foreach(labels, name, value) json_array_append_new(
        expressions, json_pack("{s:s, s:s, s:[O]}", "key", name, "operator", "In", "values", value));
    return json_pack("{s:{s:[{s:o}]}}", "nodeSelector", "nodeSelectorTerms", "matchExpressions", expressions);
}

json_t *slices_describe(const char *pool, const json_t *status, json_t *node_labels, bool sharing)
{
    const json_t *all = json_object_get(status, "devices");
    json_t *devices = json_array();
    for (size_t i = 0; i < json_array_size(all) && !json_is_true(json_object_get(status, "draining")); i++)
        json_array_append_new(devices, describe_device(status, json_array_get(all, i), sharing));
    if (json_array_size(devices) == 0) {
        json_decref(devices);
        return NULL;
    }
    json_t *spec = json_pack("{s:s, s:{s:s, s:i}, s:o}", "driver", DRIVER_NAME, "pool", "name", pool,
                             "resourceSliceCount", 1, "devices", devices);
    json_object_update_new(spec, select_nodes(node_labels));
    return spec;
}
