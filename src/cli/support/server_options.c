#include "cli/support/server_options.h"

#include "base/parse/duration.h"
#include "cli/support/config.h"
#include "link/core/net.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_CLIENTS = 65536, MOST_WARM = 64, MOST_IDLE_S = 365 * 86400, MOST_WATTS = 100000 };

static int choose_cache_folder(struct server_config *config)
{
    if (option_text(OPTION_CACHE_DIR) && config->cache_size > 0)
        return option_copy_path(OPTION_CACHE_DIR, config->cache_folder, sizeof config->cache_folder);
    if (config->cache_size == 0 ||
        !config_user_path("XDG_CACHE_HOME", ".cache", "modules", config->cache_folder, sizeof config->cache_folder))
        config->cache_folder[0] = '\0';
    return 0;
}

static int read_watts(enum option_id id, double *out)
{
    const char *text = option_text(id);
    char *end = NULL;
    *out = text ? strtod(text, &end) : -1;
    if (!text)
        return 0;
    end += strspn(end, " ");
    bool sound = end != text && *out >= 0 && *out <= MOST_WATTS && (!*end || strcasecmp(end, "W") == 0);
    return sound ? 0 : option_refuse(id, "a number of watts, such as 65");
}

/* In a container, the machine's memory is what the container may have. */
static uint64_t machine_memory(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE), limit = 0;
    char line[32];
    FILE *file = fopen("/sys/fs/cgroup/memory.max", "re");
    if (file && fgets(line, sizeof line, file))
        limit = strtoull(line, NULL, 10);
    if (file)
        fclose(file);
    return limit && limit < bytes ? limit : bytes;
}

static int read_swap_size(uint64_t *out)
{
    *out = machine_memory() / 4;
    return option_text(OPTION_SWAP_SIZE) ? option_size(OPTION_SWAP_SIZE, out) : 0;
}

static int read_context_memory(struct server_config *config)
{
    config->states_context_memory = option_text(OPTION_CONTEXT_MEMORY);
    return config->states_context_memory ? option_size(OPTION_CONTEXT_MEMORY, &config->context_memory) : 0;
}

static int read_time_or_off(enum option_id id, double *out)
{
    const char *text = option_text(id);
    *out = 0;
    return strcasecmp(text, "off") == 0 || duration_parse(text, out) ? 0
                                                                     : option_refuse(id, DURATION_ADVICE ", or off");
}

int server_read_live_options(struct server_config *config)
{
    unsigned scheduler;
    if (option_number(OPTION_MAX_CLIENTS, 1, MOST_CLIENTS, &config->max_clients) < 0 ||
        option_number(OPTION_WARM, 0, MOST_WARM, &config->warm_workers) < 0 ||
        option_number(OPTION_WARM_IDLE, 0, MOST_IDLE_S, &config->warm_idle_s) < 0 ||
        option_size(OPTION_CACHE_SIZE, &config->cache_size) < 0 || option_choice(OPTION_SCHEDULER, &scheduler) < 0 ||
        read_watts(OPTION_WATTS, &config->watts) < 0 || read_watts(OPTION_IDLE_WATTS, &config->idle_watts) < 0 ||
        read_time_or_off(OPTION_SUSPEND_AFTER, &config->suspend_after) < 0 ||
        read_time_or_off(OPTION_CHECKPOINT_AFTER, &config->checkpoint_after) < 0)
        return -EINVAL;
    config->scheduler = scheduler;
    if (config->watts >= 0 && config->watts < config->idle_watts)
        return option_refuse(OPTION_WATTS, "at least the idle watts");
    return 0;
}

int server_read_options(struct server_config *config)
{
    unsigned transport;
    if (option_choice(OPTION_TRANSPORT, &transport) < 0 ||
        option_switch(OPTION_NO_ENCRYPT, &config->allow_unencrypted) < 0 || server_read_live_options(config) < 0 ||
        read_swap_size(&config->swap_size) < 0 || read_context_memory(config) < 0 || net_read_options() < 0)
        return -EINVAL;
    config->transport = transport;
    config->shm_socket = option_text(OPTION_SHM_SOCKET);
    option_export(OPTION_RDMA_DEVICE);
    return choose_cache_folder(config);
}
