#include "cli/support/numbered_lease.h"

#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "cli/support/table.h"
#include "job/pool_options.h"

#include <limits.h>

static json_t *find_lease(const json_t *status, unsigned long long id)
{
    const json_t *leases = json_object_get(status, "leases");
    for (size_t i = 0; i < json_array_size(leases); i++)
        if (field_count(json_array_get(leases, i), "lease") == id)
            return json_array_get(leases, i);
    return NULL;
}

/* Returns the status of the only server that shows the lease. A server that does not answer might have one of that
 * number too, so then the user must choose. */
static json_t *find_server(const json_t *servers, unsigned id)
{
    char names[400] = "";
    json_t *found = NULL;
    size_t count = 0, failures = fanout_warn_of_failures(servers);
    for (size_t i = 0; i < json_array_size(servers); i++) {
        if (!find_lease(json_array_get(servers, i), id))
            continue;
        found = json_array_get(servers, i);
        text_append(names, sizeof names, "%s%s", count++ ? ", " : "", field_text(found, "server"));
    }
    if (count == 1 && failures == 0)
        return found;
    if (count > 0)
        log_error("there is a lease %u on %s%s. Name its server with --server.", id, names,
                  failures ? ", and perhaps on a server that did not answer" : "");
    else if (failures < json_array_size(servers))
        log_error("there is no lease %u that this key may see. \"yonder status\" shows those that there are.", id);
    return NULL;
}

static json_t *ask_by_name(const struct pool_config *config, const char *name, json_t *question)
{
    struct server_entry server = {0};
    net_parse_name(name, &server.name);
    return fanout_ask_one(&config->settings, &server, question);
}

json_t *numbered_lease_find(const char *number, const json_t **lease)
{
    unsigned id;
    struct pool_config config = {0};
    json_t *question = json_pack("{s:s}", "ask", "status"), *servers = NULL;
    if (!option_parse_number(number, 1, UINT_MAX, &id))
        log_error("\"%.80s\" is not a lease. Give its number, as \"yonder status\" shows it.", number);
    else if (pool_read_options(&config) == 0)
        servers = fanout_ask_all(&config, question);
    json_t *status = json_incref(servers ? find_server(servers, id) : NULL);
    *lease = status ? find_lease(status, id) : NULL;
    pool_config_fini(&config);
    json_decref(question);
    json_decref(servers);
    return status;
}

json_t *numbered_lease_ask(const char *number, json_t *question)
{
    const json_t *lease;
    struct pool_config config = {0};
    json_t *status = numbered_lease_find(number, &lease), *answer = NULL;
    if (status && pool_read_options(&config) == 0) {
        json_object_set(question, "lease", json_object_get(lease, "lease"));
        answer = ask_by_name(&config, field_text(status, "server"), json_incref(question));
        json_object_set(answer, "lease", json_object_get(lease, "lease"));
    }
    if (*field_text(answer, "error")) {
        log_error("%s", field_text(answer, "error"));
        json_decref(answer);
        answer = NULL;
    }
    pool_config_fini(&config);
    json_decref(status);
    json_decref(question);
    return answer;
}

json_t *numbered_lease_describe(const json_t *answer)
{
    struct pool_config config;
    if (pool_read_options(&config) < 0)
        return NULL;
    json_t *status = ask_by_name(&config, field_text(answer, "server"), json_pack("{s:s}", "ask", "status"));
    json_t *lease = json_incref(find_lease(status, field_count(answer, "lease")));
    json_decref(status);
    pool_config_fini(&config);
    return lease;
}

bool numbered_lease_is_active(const json_t *answer)
{
    json_t *lease = numbered_lease_describe(answer);
    bool active = lease != NULL;
    json_decref(lease);
    return active;
}
