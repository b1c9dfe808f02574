/* Starts one worker for one tenant: finds its program and driver, and makes its folders. */
#pragma once

#include "server/config/settings.h"

#include <sys/types.h>

/* What a worker is started for. A driver reads all this as it loads, so none of it can change later. */
struct launch {
    enum request_kind kind;
    struct device_list devices; /* all that its driver shows it */
    char tenant[64];
    unsigned server_index; /* as in admission_request */
    bool warm;
    bool lasting; /* it does not die with the server */
};

struct process {
    pid_t pid;
    int control_fd;
    char scratch[128]; /* a folder to remove once it is dead, or empty */
};

/* Starts the process. `grant` gets the tenant's name and cache folder, which is empty if there is none. Logs a
 * failure. */
int launch_worker(const struct server_config *config, const struct launch *launch, struct link_grant *grant,
                  struct process *out);

void launch_clean_up(const struct process *process);
