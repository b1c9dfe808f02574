#include "base/log.h"
#include "base/options.h"
#include "kubernetes/api.h"
#include "kubernetes/commands.h"
#include "kubernetes/files.h"
#include "kubernetes/health.h"
#include "kubernetes/names.h"
#include "kubernetes/slices.h"
#include "pool/fanout.h"

#include <glob.h>
#include <stdio.h>

#define SLICES API_RESOURCES "/resourceslices"

enum { LONGEST_ROUND_S = 900 };

static struct server_list listed;
static char service_namespace[NAMES_SIZE], service_name[NAMES_SIZE];
static unsigned period_s;
static bool sharing;

/* By pool: the "spec" that was last sent, and the "version" that the slice then had. The API server changes what it is
 * sent, so a slice cannot be compared with what is wanted. */
static json_t *published;

/* The problems of this round and of the last, as keys. One that lasts is logged only once. */
static json_t *problems, *earlier_problems;

static _Atomic int64_t round_began;
static atomic_bool is_in_step;

static bool complain(const char *problem)
{
    if (!json_object_get(earlier_problems, problem) && !json_object_get(problems, problem))
        log_error("%s", problem);
    json_object_set_new_nocheck(problems, problem, json_true());
    return false;
}

static json_t *request(enum evhttp_cmd_type method, const char *path, json_t *body)
{
    struct api_failure failure;
    json_t *answer = api_request(method, path, body, &failure);
    if (!answer)
        complain(failure.text);
    return answer;
}

/* ---- Asking the servers */

static bool add_server(struct server_list *list, const struct server_entry *server)
{
    struct server_entry *entries = reallocarray(list->entries, list->count + 1, sizeof *entries);
    if (!entries)
        return complain("there is no memory left for the list of servers. Raise the controller's limit.");
    list->entries = entries;
    entries[list->count++] = *server;
    return true;
}

static bool add_endpoints(struct server_list *list, const json_t *slice)
{
    const json_t *ports = json_object_get(slice, "ports"), *endpoints = json_object_get(slice, "endpoints");
    int port = 0;
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const char *name;
        int number;
        if (json_unpack(json_array_get(ports, i), "{s:s, s:i}", "name", &name, "port", &number) == 0 &&
            strcmp(name, "yonder") == 0)
            port = number;
    }
    for (size_t i = 0; port && i < json_array_size(endpoints); i++) {
        const char *address;
        int is_ready = true;
        struct server_entry server = {0};
        if (json_unpack(json_array_get(endpoints, i), "{s:[s], s?{s?b}}", "addresses", &address, "conditions", "ready",
                        &is_ready) == 0 &&
            is_ready &&
            net_parse_name(PATH(strchr(address, ':') ? "[%s]:%d" : "%s:%d", address, port), &server.name) == 0 &&
            !add_server(list, &server))
            return false;
    }
    return true;
}

static bool list_servers(struct server_list *list)
{
    bool sound = true;
    for (size_t i = 0; sound && i < listed.count; i++)
        sound = add_server(list, &listed.entries[i]);
    if (!settings.service)
        return sound;
    json_t *answer = request(EVHTTP_REQ_GET,
                             PATH("/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices"
                                  "?labelSelector=kubernetes.io%%2Fservice-name%%3D%s",
                                  service_namespace, service_name),
                             NULL);
    const json_t *slices = json_object_get(answer, "items");
    sound = sound && answer;
    for (size_t i = 0; sound && i < json_array_size(slices); i++)
        sound = add_endpoints(list, json_array_get(slices, i));
    json_decref(answer);
    return sound;
}

/* Any tenant may see a server's devices and their totals. */
static bool load_any_key(struct admission_settings *out)
{
    char tenant[sizeof out->key.tenant] = "", problem[PROBLEM_SIZE];
    glob_t keys;
    if (!settings.default_tenant && glob(PATH("%s/*.key", settings.keys), 0, NULL, &keys) == 0) {
        const char *name = basename(keys.gl_pathv[0]);
        snprintf(tenant, sizeof tenant, "%.*s", (int)(strlen(name) - strlen(".key")), name);
        globfree(&keys);
    }
    if (!settings.default_tenant && !*tenant)
        return complain("Yonder's Secret has no key. Add one under the name TENANT.key.");
    return settings_load_key(*tenant ? tenant : settings.default_tenant, out, problem) || complain(problem);
}

static void add_slice(json_t *wanted, const json_t *status)
{
    const char *error = json_string_value(json_object_get(status, "error"));
    const char *server = json_string_value(json_object_get(status, "server"));
    struct net_name name;
    char pool[NAMES_SIZE];
    if (error)
        complain(error);
    else if (net_parse_name(server, &name) < 0 || !names_format_pool(&name, pool))
        complain(PATH("cannot publish %s: Kubernetes allows only letters, digits, and '-' or '.' between them. Name it "
                      "by its address.",
                      server));
    else
        json_object_set_new(wanted, pool, slices_describe(pool, status, settings.node_labels, sharing));
}

/* Returns the specs of the slices that there should be, by pool; or null. */
static json_t *survey(void)
{
    struct pool_config config = {0};
    json_t *question = json_pack("{s:s, s:s}", "ask", "status", "cluster", settings.cluster), *statuses = NULL;
    if (load_any_key(&config.settings) && list_servers(&config.servers))
        statuses = config.servers.count ? fanout_ask_all(&config, question) : json_array();
    json_t *wanted = statuses ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(statuses); i++)
        add_slice(wanted, json_array_get(statuses, i));
    json_decref(statuses);
    json_decref(question);
    pool_config_fini(&config);
    return wanted;
}

/* ---- Publishing */

static json_t *metadata_field(const json_t *object, const char *name)
{
    return json_object_get(json_object_get(object, "metadata"), name);
}

/* Returns the metadata of a new slice, or null. */
static json_t *describe_new_slice(void)
{
    if (!settings.owner_class)
        return json_pack("{s:s}", "generateName", "yonder-");
    json_t *class = request(EVHTTP_REQ_GET, PATH(API_RESOURCES "/deviceclasses/%s", settings.owner_class), NULL);
    json_t *metadata = json_pack("{s:s, s:[{s:s, s:s, s:s, s:O}]}", "generateName", "yonder-", "ownerReferences",
                                 "apiVersion", "resource.k8s.io/v1", "kind", "DeviceClass", "name",
                                 settings.owner_class, "uid", metadata_field(class, "uid"));
    json_decref(class);
    return metadata;
}

/* `slice` is the pool's present one, or null. */
static bool publish(const char *pool, json_t *spec, const json_t *slice)
{
    const json_t *last = json_object_get(published, pool);
    if (json_equal(spec, json_object_get(last, "spec")) &&
        json_equal(metadata_field(slice, "resourceVersion"), json_object_get(last, "version")))
        return true;
    json_t *metadata = slice ? json_incref(json_object_get(slice, "metadata")) : describe_new_slice();
    if (!metadata)
        return false;
    json_int_t generation = 0;
    json_unpack((json_t *)slice, "{s:{s:{s:I}}}", "spec", "pool", "generation", &generation);
    json_t *next = json_deep_copy(spec);
    json_object_set_new(json_object_get(next, "pool"), "generation", json_integer(generation + 1));
    json_t *body = json_pack("{s:s, s:s, s:o, s:o}", "apiVersion", "resource.k8s.io/v1", "kind", "ResourceSlice",
                             "metadata", metadata, "spec", next);
    json_t *answer =
        slice ? request(EVHTTP_REQ_PUT, PATH(SLICES "/%s", json_string_value(metadata_field(slice, "name"))), body)
              : request(EVHTTP_REQ_POST, SLICES, body);
    if (!answer)
        return false;
    json_object_set_new(published, pool,
                        json_pack("{s:O, s:O}", "spec", spec, "version", metadata_field(answer, "resourceVersion")));
    log_line(slice ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "published %zu of the devices of %s.",
             json_array_size(json_object_get(spec, "devices")), pool);
    json_decref(answer);
    return true;
}

/* Claims that have the slice's devices keep them. */
static bool withdraw(const char *pool, const char *name)
{
    json_t *answer = request(EVHTTP_REQ_DELETE, PATH(SLICES "/%s", name), NULL);
    if (answer)
        log_warn("withdrew the devices of %s.", pool);
    json_decref(answer);
    json_object_del(published, pool);
    return answer != NULL;
}

/* Empties `wanted` of the pools that have a slice. */
static bool reconcile(json_t *wanted)
{
    json_t *list = request(EVHTTP_REQ_GET, SLICES "?fieldSelector=spec.driver%3D" DRIVER_NAME, NULL), *slice, *spec;
    if (!list)
        return false;
    bool sound = true;
    const char *pool, *name;
    size_t index;
    json_array_foreach(json_object_get(list, "items"), index, slice)
    {
        if (json_unpack(slice, "{s:{s:s}, s:{s:{s:s}}}", "metadata", "name", &name, "spec", "pool", "name", &pool) < 0)
            continue;
        spec = json_object_get(wanted, pool);
        sound = (spec ? publish(pool, spec, slice) : withdraw(pool, name)) && sound;
        json_object_del(wanted, pool);
    }
    json_object_foreach(wanted, pool, spec) sound = publish(pool, spec, NULL) && sound;
    json_decref(list);
    return sound;
}

static void *follow_servers(void *unused)
{
    for (;; pace_sleep(period_s * 1000000L)) {
        round_began = pace_now_us();
        json_decref(earlier_problems);
        earlier_problems = problems;
        problems = json_object();
        json_t *wanted = survey();
        is_in_step = wanted && reconcile(wanted);
        json_decref(wanted);
    }
    return unused;
}

static bool is_alive(void)
{
    return deadline_left(round_began + (period_s + LONGEST_ROUND_S) * 1000000L) > 0;
}

static bool is_ready(void)
{
    return is_in_step;
}

static bool read_sources(void)
{
    option_set(OPTION_SERVER, settings.servers);
    if (settings.servers && servers_read(&listed) < 0)
        return false;
    if (listed.takes_all)
        log_error("--server names single devices, and Kubernetes is given whole servers. Leave out each /GPU.");
    else if (!settings.servers && !settings.service)
        log_error("there is no server to publish. Give --server or --service.");
    else if (settings.service && (sscanf(settings.service, "%253[^/]/%253s", service_namespace, service_name) != 2 ||
                                  !names_is_valid(service_namespace) || !names_is_valid(service_name)))
        log_error("--service is \"%.80s\". Use NAMESPACE/NAME.", settings.service);
    else if (settings.owner_class && !names_is_valid(settings.owner_class))
        log_error("--owner-class is \"%.80s\". Use a DeviceClass's name.", settings.owner_class);
    else if (!option_parse_number(settings.period, 1, 3600, &period_s))
        log_error("--period is \"%.80s\". Use a whole number from 1 to 3600.", settings.period);
    else if (!option_parse_switch(settings.sharing, &sharing))
        log_error("--sharing is \"%.80s\". Use yes or no.", settings.sharing);
    else
        return true;
    return false;
}

int controller_main(void)
{
    published = json_object();
    round_began = pace_now_us();
    return !(read_sources() && pace_start_thread("controller", follow_servers, NULL) == 0 &&
             health_serve(&(struct health){is_alive, is_ready}));
}
