/* yonder-kubernetes: a driver for Kubernetes' Dynamic Resource Allocation. docs/kubernetes.md describes it. */
#include "base/log.h"
#include "kubernetes/api.h"
#include "kubernetes/commands.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

static void set_limits(void)
{
    mallopt(M_ARENA_MAX, 1); /* each lease has a thread, and an arena for each would keep its freed memory */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(argv[argc - 1], "--help") == 0) {
        settings_print_help();
        return EXIT_SUCCESS;
    }
    bool is_controller = strcmp(command, "controller") == 0;
    if (!is_controller && strcmp(command, "plugin") != 0) {
        log_error("usage: yonder-kubernetes controller|plugin [OPTION...]. See: yonder-kubernetes --help");
        return EXIT_USAGE;
    }
    if (!settings_read(argv + 2, is_controller) || net_read_options() < 0 || !api_is_configured())
        return EXIT_USAGE;
    signal(SIGPIPE, SIG_IGN);
    set_limits();
    /* Other threads are still at work, so nothing may be torn down. */
    _exit(is_controller ? controller_main() : plugin_main());
}
