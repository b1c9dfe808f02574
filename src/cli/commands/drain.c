#include "base/log.h"
#include "base/options.h"
#include "base/pace.h"
#include "base/parse/duration.h"
#include "cli/commands/commands.h"
#include "cli/commands/mover.h"
#include "cli/support/table.h"
#include "job/pool_options.h"

#include <stdlib.h>

enum { POLL_US = 500000 };

static void print_state(const json_t *server, bool draining)
{
    const char *name = field_text(server, "server");
    unsigned long long count = field_count(server, "leases");
    printf("%s is %s, with %llu lease%s.\n", name, draining ? "draining" : "open", count, count == 1 ? "" : "s");
    fflush(stdout);
    if (!json_is_true(json_object_get(server, "saved")))
        log_warn("%s could not record that, so a restart will undo it. Give it a --state-dir that it can write.", name);
}

/* Sends the question, which it takes over. Returns how many leases the servers still have, or -1. */
static long long count_leases(json_t *question)
{
    const json_t *order = json_object_get(question, "draining");
    bool is_order = order != NULL, draining = json_is_true(order);
    json_t *servers = ask_all_servers(question);
    long long leases = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        leases +=
            (long long)(is_order ? field_count(server, "leases") : json_array_size(json_object_get(server, "leases")));
        if (is_order && !*field_text(server, "error"))
            print_state(server, draining);
    }
    bool failed = !servers || fanout_warn_of_failures(servers) > 0;
    json_decref(servers);
    return failed ? -1 : leases;
}

/* Returns whether every lease has moved or ended. */
static bool move_all(const struct mover *mover)
{
    json_t *servers = ask_all_servers(json_pack("{s:s}", "ask", "status"));
    bool is_empty = servers && fanout_warn_of_failures(servers) == 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *status = json_array_get(servers, i), *leases = json_object_get(status, "leases");
        for (size_t j = 0; j < json_array_size(leases); j++)
            if (!json_is_true(json_object_get(json_array_get(leases, j), "moved")))
                is_empty &= mover_move(mover, status, json_array_get(leases, j)) != LEASE_STAYS;
    }
    json_decref(servers);
    return is_empty;
}

/* Gives a negative number if there is no deadline. */
static int read_deadline(bool resuming, double *seconds)
{
    *seconds = -1;
    if (option_text(OPTION_DEADLINE) ? resuming : option_text(OPTION_REASON) != NULL) {
        log_error("--reason goes with --deadline, and neither goes with --resume.");
        return -EINVAL;
    }
    if (option_text(OPTION_DEADLINE) && !duration_parse(option_text(OPTION_DEADLINE), seconds))
        return option_refuse(OPTION_DEADLINE, DURATION_ADVICE);
    return 0;
}

int drain_main(char **operands)
{
    (void)operands;
    bool resuming, moving, waiting = false;
    double seconds;
    /* The variable and the setting for --wait are about queues, so only the flag counts here. */
    if (option_switch(OPTION_RESUME, &resuming) < 0 || read_deadline(resuming, &seconds) < 0 ||
        (option_flag(OPTION_WAIT) && option_switch(OPTION_WAIT, &waiting) < 0))
        return EXIT_USAGE;
    if (option_switch(OPTION_MOVE, &moving) < 0)
        return EXIT_USAGE;
    if (moving ? resuming : option_flag(OPTION_TO) || option_flag(OPTION_PATIENCE)) {
        log_error("--to and --patience go with --move, which does not go with --resume.");
        return EXIT_USAGE;
    }
    struct mover mover = {0};
    /* Only the flag counts: the variable and the file usually name the whole pool, which nobody means to drain by
     * default. */
    if (!option_flag(OPTION_SERVER) || strchr(option_flag(OPTION_SERVER), '/')) {
        log_error("name the whole servers to drain with --server.");
        return EXIT_USAGE;
    }
    if (moving && mover_open(&mover) < 0)
        return EXIT_USAGE;
    long long leases = count_leases(sign_question(json_pack("{s:s, s:b, s:o*}", "ask", "drain", "draining", !resuming,
                                                            "deadline", seconds < 0 ? NULL : json_real(seconds))));
    bool is_any_left = moving && leases > 0 && !move_all(&mover);
    mover_close(&mover);
    for (; leases > 0 && waiting && !resuming; leases = count_leases(json_pack("{s:s}", "ask", "status")))
        pace_sleep(POLL_US);
    return leases < 0 || (is_any_left && !waiting) ? EXIT_FAILURE : EXIT_SUCCESS;
}
