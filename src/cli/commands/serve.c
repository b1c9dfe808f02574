#include "base/log.h"
#include "base/os/filesystem.h"
#include "cli/commands/commands.h"
#include "cli/support/config.h"
#include "cli/support/server_options.h"
#include "server/process/device_probe.h"
#include "server/process/sandbox.h"
#include "server/server.h"
#include "server/usage/spool.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The workers' limit on tasks is fixed at the start, and a reload may raise --max-clients. So the limit allows for at
 * least USUAL_CLIENTS. */
enum { TASKS_A_CLIENT = 256, USUAL_CLIENTS = 256 };

/* The configuration as it was read at the start and by the last reload. The first is kept because some settings point
 * into it. */
static struct config first, latest;

static struct sandbox sandbox;

static void hide(const char *path)
{
    if (path && *path)
        sandbox_add_secret(&sandbox, path);
}

/* Takes the file's tenants, and adds those of --tenants-dir and the owner of --key. */
static int take_tenants(struct config *file, struct tenant_table *out)
{
    hide(option_text(OPTION_TENANTS_DIR));
    if (option_text(OPTION_TENANTS_DIR) && config_load_tenants(file, option_text(OPTION_TENANTS_DIR)) < 0)
        return -EINVAL;
    struct key key;
    if (option_text(OPTION_KEY) &&
        (key_load(option_text(OPTION_KEY), &key) < 0 || !tenants_add_owner(&file->tenants, &key)))
        return -EACCES;
    explicit_bzero(&key, sizeof key);
    if (file->tenants.key_count == 0) {
        log_error("a server needs a key. Make one with \"yonder keygen lab.key\" and give --key lab.key.");
        return -ENOKEY;
    }
    *out = file->tenants;
    file->tenants = (struct tenant_table){0};
    return 0;
}

static void warn_of_fixed_options(const struct config *file)
{
    static const enum option_id fixed[] = {
        OPTION_LISTEN,     OPTION_DEVICE,      OPTION_TRANSPORT,  OPTION_NO_ENCRYPT,
        OPTION_SHM_SOCKET, OPTION_RDMA_DEVICE, OPTION_GRACE,      OPTION_CACHE_DIR,
        OPTION_SWAP_SIZE,  OPTION_LEDGER,      OPTION_METRICS,    OPTION_LOG,
        OPTION_STATE_DIR,  OPTION_WORKER_USER, OPTION_NO_SANDBOX, OPTION_CONTEXT_MEMORY};
    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) {
        const char *before = first.options.values[fixed[i]], *now = file->options.values[fixed[i]];
        if (strcmp(before ? before : "", now ? now : "") != 0)
            log_warn("the change to \"%s\" takes effect when the server starts again.", option_table[fixed[i]].flag);
    }
}

static bool reload(struct server_config *config)
{
    struct config file;
    struct server_config changed = *config;
    bool loaded = config_load(true, &file) == 0;
    option_use_file(&file.options);
    loaded = loaded && server_read_live_options(&changed) == 0 && take_tenants(&file, &changed.tenants) == 0;
    if (loaded) {
        warn_of_fixed_options(&file);
        tenants_fini(&config->tenants);
        *config = changed;
        config_fini(&latest);
        latest = file;
        fprintf(stderr, "yonder: reloaded, with %zu tenant%s\n", config->tenants.tenant_count,
                config->tenants.tenant_count == 1 ? "" : "s");
    } else {
        log_error("the configuration in use stays as it was.");
        config_fini(&file);
    }
    option_use_file(latest.path ? &latest.options : &first.options);
    return loaded;
}

/* Without a GPU this does not fall back on the CPU device, which runs tenants' code natively: the operator must ask for
 * that. */
static int take_inventory(struct inventory *inventory)
{
    unsigned wanted = DEVICE_GPU;
    if (option_text(OPTION_DEVICE) && option_choice(OPTION_DEVICE, &wanted) < 0)
        return -EINVAL;
    signal(SIGCHLD, SIG_DFL);
    inventory_take(wanted, inventory);
    if (inventory->too_old) {
        log_error("%s. Upgrade the driver.", inventory->text);
        return -ENOTSUP;
    }
    if (inventory->kind == DEVICE_NONE && wanted == DEVICE_CPU)
        log_warn("the CPU device does not work (%s), so clients will be refused. Install Yonder again.",
                 inventory->text);
    else if (inventory->kind == DEVICE_NONE)
        log_warn("this machine has no GPU (%s), so clients will be refused. Restart once nvidia-smi works, or use "
                 "--device cpu.",
                 inventory->text);
    return 0;
}

/* Gives "PORT", or "HOST-PORT" if `path` is on a file system that other servers may share, as a home on NFS is. */
static void name_server(const char *path, const struct net_name *address, char name[NAME_MAX])
{
    char host[HOST_NAME_MAX + 1] = "";
    if (filesystem_is_shared(path))
        gethostname(host, sizeof host - 1);
    snprintf(name, NAME_MAX, "%s%s%s", host, *host ? "-" : "", address->port);
}

/* The default ledger is named for the port. With port 0 a later server could not find it again, so it is kept in
 * memory. */
static int choose_ledger(struct server_config *config, const struct net_name *address)
{
    char *path = config->ledger_path, server[NAME_MAX], name[NAME_MAX + 16];
    snprintf(name, sizeof name, "ledger-%s.db", address->port);
    config->ledger_is_optional = !option_text(OPTION_LEDGER);
    if (option_text(OPTION_LEDGER))
        return option_copy_path(OPTION_LEDGER, path, sizeof config->ledger_path);
    if (strcmp(address->port, "0") == 0 ||
        !config_user_path("XDG_STATE_HOME", ".local/state", name, path, sizeof config->ledger_path)) {
        *path = '\0';
        return 0;
    }
    filesystem_make_parents(path);
    /* A ledger that already has the plain name keeps it, wherever it lies. */
    struct stat about;
    if (stat(path, &about) == 0 && about.st_size > 0)
        return 0;
    name_server(path, address, server);
    snprintf(name, sizeof name, "ledger-%s.db", server);
    config_user_path("XDG_STATE_HOME", ".local/state", name, path, sizeof config->ledger_path);
    return 0;
}

/* By default the state folder lies beside the ledger. With port 0 there is none, since clients could not find a
 * restarted server. */
static int choose_state_folder(struct server_config *config, const struct net_name *address)
{
    config->state_is_optional = !option_text(OPTION_STATE_DIR);
    if (option_text(OPTION_STATE_DIR))
        return option_copy_path(OPTION_STATE_DIR, config->state_folder, sizeof config->state_folder);
    const char *ledger = config->ledger_path, *slash = strrchr(ledger, '/');
    if (!*ledger || strcmp(address->port, "0") == 0)
        return 0;
    char server[NAME_MAX];
    name_server(ledger, address, server);
    snprintf(config->state_folder, sizeof config->state_folder, "%.*sstate-%s", slash ? (int)(slash + 1 - ledger) : 0,
             ledger, server);
    return 0;
}

static int make_sandbox(struct server_config *config)
{
    static const char *const ledger_endings[] = {"", "-wal", "-shm", "-journal", SPOOL_SUFFIX};
    bool open;
    if (option_switch(OPTION_NO_SANDBOX, &open) < 0)
        return -EINVAL;
    hide(first.path);
    hide(config->cache_folder);
    hide(config->state_folder);
    for (size_t i = 0; *config->ledger_path && i < sizeof ledger_endings / sizeof *ledger_endings; i++) {
        char path[PATH_MAX + 16];
        snprintf(path, sizeof path, "%s%s", config->ledger_path, ledger_endings[i]);
        hide(path);
    }
    sandbox.most_tasks = TASKS_A_CLIENT * (config->max_clients > USUAL_CLIENTS ? config->max_clients : USUAL_CLIENTS);
    config->sandbox = &sandbox;
    return sandbox_init(&sandbox, !open, option_text(OPTION_WORKER_USER), config->inventory.kind == DEVICE_GPU);
}

static int read_address(enum option_id id, struct net_name *out)
{
    const char *text = option_text(id);
    if (id == OPTION_METRICS && !text)
        return 0;
    /* The metrics have no default port. */
    const char *bracket = strchr(text, ']');
    if (net_parse_name(text, out) == 0 &&
        (id == OPTION_LISTEN || (bracket ? bracket[1] == ':' : !!strstr(text, out->text))))
        return 0;
    return option_refuse(id, id == OPTION_LISTEN ? "HOST or HOST:PORT, such as 0.0.0.0:8308"
                                                 : "HOST:PORT, such as 127.0.0.1:9308");
}

static void announce(const struct server_config *config, const struct net_name *address, const struct net_name *metrics)
{
    const struct tenant_table *tenants = &config->tenants;
    char whom[80];
    if (tenants->tenant_count == 1)
        snprintf(whom, sizeof whom, "tenant \"%s\"", tenants->all[0].name);
    else
        snprintf(whom, sizeof whom, "%zu tenants", tenants->tenant_count);
    if (*metrics->text)
        fprintf(stderr, "yonder: metrics are at http://%s/metrics\n", metrics->text);
    fprintf(stderr, "yonder: serving %s to %s on %s\n", config->inventory.count ? config->inventory.text : "no device",
            whom, address->text);
}

/* Whether a file could be made at the option's path. */
static int check_folder_above(enum option_id id)
{
    char path[PATH_MAX];
    if (!option_text(id))
        return 0;
    if (option_copy_path(id, path, sizeof path) < 0)
        return -EINVAL;
    return access(dirname(path), F_OK) == 0 ? 0 : option_refuse(id, "a path in a folder that exists");
}

/* For --check: reads the settings that a start would read later, without touching a port, a device or the ledger. */
static int check_the_rest(const struct server_config *config)
{
    const char *socket_path = config->shm_socket;
    if ((option_text(OPTION_DEVICE) && option_choice(OPTION_DEVICE, &(unsigned){0}) < 0) ||
        option_switch(OPTION_NO_SANDBOX, &(bool){false}) < 0 || check_folder_above(OPTION_LEDGER) < 0 ||
        (socket_path && (*socket_path != '/' || strlen(socket_path) >= sizeof(struct admission_reply){0}.shm_socket) &&
         option_refuse(OPTION_SHM_SOCKET, "a full path of under 108 bytes")) ||
        (geteuid() == 0 && !getpwnam(option_text(OPTION_WORKER_USER)) &&
         option_refuse(OPTION_WORKER_USER, "a user of this machine")))
        return EXIT_USAGE;
    const struct tenant_table *tenants = &config->tenants;
    printf("%s is sound, with %zu tenant%s and %zu key%s.\n", first.path ? first.path : "The configuration",
           tenants->tenant_count, tenants->tenant_count == 1 ? "" : "s", tenants->key_count,
           tenants->key_count == 1 ? "" : "s");
    return EXIT_SUCCESS;
}

int serve_main(char **operands)
{
    (void)operands;
    static struct server_config config = {.reload = reload, .reads_energy = true, .logs_leases = true};
    struct net_name address, metrics = {0};
    key_on_open = hide;
    if (config_load(true, &first) < 0)
        return EXIT_USAGE;
    option_use_file(&first.options);
    option_export(OPTION_LOG);
    bool checking;
    if (option_switch(OPTION_CHECK, &checking) < 0 || server_read_options(&config) < 0 ||
        read_address(OPTION_LISTEN, &address) < 0 || read_address(OPTION_METRICS, &metrics) < 0)
        return EXIT_USAGE;
    int status = take_tenants(&first, &config.tenants);
    if (status < 0)
        return status == -EACCES ? EXIT_FAILURE : EXIT_USAGE;
    if (checking)
        return check_the_rest(&config);
    if (take_inventory(&config.inventory) < 0 || choose_ledger(&config, &address) < 0 ||
        choose_state_folder(&config, &address) < 0 || make_sandbox(&config) < 0)
        return EXIT_USAGE;

    int listen_fd = server_listen(&address, "--listen"), metrics_fd = -1;
    struct server *server;
    if (listen_fd < 0 || (*metrics.text && (metrics_fd = server_listen(&metrics, "--metrics")) < 0) ||
        server_create(&config, listen_fd, metrics_fd, &server) < 0)
        return EXIT_FAILURE;
    announce(&config, &address, &metrics);
    if (server_run(server)) {
        fprintf(stderr,
                "yonder: running jobs go on, and the next server will adopt them. SIGINT would have ended them.\n");
        _exit(EXIT_SUCCESS);
    }
    server_destroy(server);
    return EXIT_SUCCESS;
}
