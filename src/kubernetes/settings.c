#include "kubernetes/settings.h"

#include "base/log.h"
#include "kubernetes/files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct settings settings;

enum { CONTROLLER = 1, PLUGIN = 2, BOTH = CONTROLLER | PLUGIN };

/* A flag sets `text`, or else adds a NAME=VALUE to `pairs`. */
static const struct flag {
    const char *name, *value, *fallback;
    unsigned commands;
    const char **text;
    json_t **pairs;
    const char *help;
} flags[] = {
    {"keys", "FOLDER", "/etc/yonder/keys", BOTH, &settings.keys, NULL, "Holds TENANT.key for each tenant."},
    {"default-tenant", "NAME", NULL, BOTH, &settings.default_tenant, NULL,
     "The tenant of namespaces that have no other. The controller uses its key, or else the first."},
    {"cluster", "NAME", "kubernetes", BOTH, &settings.cluster, NULL,
     "Tells this cluster's leases from those of others that use the same servers."},
    {"account", "FOLDER", "/var/run/secrets/kubernetes.io/serviceaccount", BOTH, &settings.account, NULL,
     "Holds the service account's token and ca.crt."},
    {"health", "HOST:PORT", NULL, BOTH, &settings.health, NULL, "Serve /healthz and /readyz here."},
    {"server", "HOST[:PORT],...", NULL, CONTROLLER, &settings.servers, NULL, "Servers to publish."},
    {"service", "NAMESPACE/NAME", NULL, CONTROLLER, &settings.service, NULL,
     "Also publish the servers that are this Service's endpoints."},
    {"node-label", "NAME=VALUE", NULL, CONTROLLER, NULL, &settings.node_labels,
     "Offer the devices only to nodes with this label. It may be repeated."},
    {"owner-class", "NAME", NULL, CONTROLLER, &settings.owner_class, NULL,
     "The DeviceClass with which the ResourceSlices are to be deleted."},
    {"period", "SECONDS", "5", CONTROLLER, &settings.period, NULL, "How often to ask the servers."},
    {"sharing", "yes|no", "no", CONTROLLER, &settings.sharing, NULL,
     "Let claims take parts of a device. It needs Kubernetes 1.35 with the feature gate DRAConsumableCapacity."},
    {"tenant", "NAMESPACE=TENANT", NULL, PLUGIN, NULL, &settings.tenants,
     "A namespace's tenant, if not the one of its own name. It may be repeated."},
    {"node", "NAME", "", PLUGIN, &settings.node, NULL, "This node, as the owner of its leases."},
    {"kubelet-dir", "FOLDER", "/var/lib/kubelet", PLUGIN, &settings.kubelet_dir, NULL, "The kubelet's --root-dir."},
    {"cdi-dir", "FOLDER", "/var/run/cdi", PLUGIN, &settings.cdi_dir, NULL,
     "Where the container runtime looks for CDI files."},
    {"state-dir", "FOLDER", "/var/lib/yonder-kubernetes", PLUGIN, &settings.state_dir, NULL,
     "Holds the claims and the client. It must have the same path on the node."},
};

static const struct flag *const flags_end = flags + sizeof flags / sizeof *flags;

void settings_print_help(void)
{
    puts("Usage: yonder-kubernetes controller|plugin [OPTION...]\n\n"
         "The controller publishes a pool's devices in Kubernetes. The plugin takes leases for a node's pods.\n");
    for (const struct flag *flag = flags; flag < flags_end; flag++) {
        printf("  --%s %s%s", flag->name, flag->value,
               flag->commands == BOTH     ? ""
               : flag->commands == PLUGIN ? "  [plugin]"
                                          : "  [controller]");
        if (flag->fallback && *flag->fallback)
            printf("  (default %s)", flag->fallback);
        printf("\n      %s\n", flag->help);
    }
}

static bool set(const struct flag *flag, const char *value)
{
    const char *equals = value ? strchr(value, '=') : NULL;
    if (value && *value && flag->text) {
        *flag->text = value;
        return true;
    }
    if (flag->pairs && equals && equals > value &&
        json_object_setn_new(*flag->pairs, value, (size_t)(equals - value), json_string(equals + 1)) == 0)
        return true;
    log_error("--%s is \"%.80s\". Use --%s %s.", flag->name, value ? value : "", flag->name, flag->value);
    return false;
}

static bool check_tenant(const char *name)
{
    if (!key_tenant_is_valid(name))
        log_error("\"%.80s\" cannot name a tenant. Use up to 63 letters, digits, '-', '_' and '.'.", name);
    return key_tenant_is_valid(name);
}

static bool check(void)
{
    const char *namespace;
    json_t *tenant;
    json_object_foreach(settings.tenants, namespace, tenant) if (!check_tenant(json_string_value(tenant))) return false;
    if (!key_tenant_is_valid(settings.cluster)) {
        log_error("--cluster is \"%.80s\". Use up to 63 letters, digits, '-', '_' and '.'.", settings.cluster);
        return false;
    }
    return !settings.default_tenant || check_tenant(settings.default_tenant);
}

bool settings_read(char **words, bool is_controller)
{
    for (const struct flag *flag = flags; flag < flags_end; flag++) {
        if (flag->text)
            *flag->text = flag->fallback;
        else
            *flag->pairs = json_object();
    }
    for (; *words; words++) {
        const char *word = *words;
        size_t length = strcspn(word, "=");
        const struct flag *flag = flags;
        while (flag < flags_end &&
               !(flag->commands & (is_controller ? CONTROLLER : PLUGIN) && length == strlen(flag->name) + 2 &&
                 strncmp(word, "--", 2) == 0 && strncmp(word + 2, flag->name, length - 2) == 0))
            flag++;
        if (flag == flags_end) {
            log_error("this command has no option \"%.80s\". See: yonder-kubernetes --help", word);
            return false;
        }
        if (!set(flag, word[length] ? word + length + 1 : *++words))
            return false;
    }
    return check();
}

const char *settings_find_tenant(const char *namespace)
{
    const char *tenant = json_string_value(json_object_get(settings.tenants, namespace));
    if (tenant)
        return tenant;
    bool has_own = key_tenant_is_valid(namespace) && access(PATH("%s/%s.key", settings.keys, namespace), F_OK) == 0;
    return has_own ? namespace : settings.default_tenant;
}

bool settings_load_key(const char *tenant, struct admission_settings *out, char problem[PROBLEM_SIZE])
{
    *out = (struct admission_settings){.key_path = "in Yonder's Secret", .wanted = TRANSPORT_AUTO};
    struct path path = path_format("%s/%s.key", settings.keys, tenant);
    if (access(path.text, F_OK) < 0)
        snprintf(problem, PROBLEM_SIZE, "Yonder's Secret has no %s.key. Its operator must add that.", tenant);
    else if (key_load(path.text, &out->key) < 0)
        snprintf(problem, PROBLEM_SIZE, "%s.key in Yonder's Secret cannot be used. The driver's log says why.", tenant);
    else if (strcmp(out->key.tenant, tenant) != 0)
        snprintf(problem, PROBLEM_SIZE, "%s.key in Yonder's Secret is a key of tenant \"%s\". Name it %s.key.", tenant,
                 out->key.tenant, out->key.tenant);
    else
        return true;
    return false;
}
