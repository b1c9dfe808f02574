#include "base/log.h"
#include "base/options.h"
#include "base/pace.h"
#include "cli/commands/commands.h"
#include "cli/support/pool_options.h"
#include "cli/support/table.h"

#include <stdlib.h>

enum { POLL_US = 500000 };

/* Returns how many leases the servers still have, or -1. */
static long long tell(bool draining, bool printing)
{
    json_t *servers = ask_all_servers(json_pack("{s:s, s:b}", "ask", "drain", "draining", draining));
    long long leases = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        unsigned long long count = field_count(server, "leases");
        leases += (long long)count;
        if (printing && !*field_text(server, "error"))
            printf("%s is %s, with %llu lease%s.\n", field_text(server, "server"), draining ? "draining" : "open",
                   count, count == 1 ? "" : "s");
    }
    fflush(stdout);
    bool failed = !servers || fanout_warn_of_failures(servers) > 0;
    json_decref(servers);
    return failed ? -1 : leases;
}

int drain_main(char **operands)
{
    (void)operands;
    bool resuming, waiting;
    if (option_switch(OPTION_RESUME, &resuming) < 0 || option_switch(OPTION_WAIT, &waiting) < 0)
        return EXIT_USAGE;
    /* Only the flag counts: the variable and the file usually name the whole pool, which nobody means to drain by
     * default. */
    if (!option_flag(OPTION_SERVER) || strchr(option_flag(OPTION_SERVER), '/')) {
        log_error("name the whole servers to drain with --server.");
        return EXIT_USAGE;
    }
    long long leases = tell(!resuming, true);
    for (; leases > 0 && waiting && !resuming; leases = tell(true, false))
        pace_sleep(POLL_US);
    return leases < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
