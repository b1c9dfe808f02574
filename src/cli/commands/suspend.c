#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/support/numbered_lease.h"
#include "cli/support/table.h"

enum { POLL_US = 5000 };

int suspend_main(char **operands)
{
    json_t *answer = numbered_lease_ask(operands[0], json_pack("{s:s}", "ask", "suspend"));
    if (!answer)
        return EXIT_FAILURE;
    /* The server gives up by itself on a lease that does not swap out. */
    json_t *lease;
    bool was_out = !json_is_true(json_object_get(answer, "suspending")), is_out;
    for (;; json_decref(lease), pace_sleep(POLL_US)) {
        lease = numbered_lease_describe(answer);
        is_out = was_out || field_count(lease, "swaps") > field_count(answer, "swaps");
        if (is_out || !json_is_true(json_object_get(lease, "swapping_out")))
            break;
    }
    unsigned long long id = field_count(answer, "lease"), swapped = field_count(lease, "memory_swapped");
    const char *server = field_text(answer, "server");
    if (!lease)
        log_error("lease %llu on %s has ended meanwhile, or its server does not answer.", id, server);
    else if (!is_out)
        log_error("lease %llu on %s was not suspended: its work on the device does not end, or has failed. It runs on.",
                  id, server);
    else if (!swapped)
        printf("Lease %llu on %s was swapped out, and is back already because its program is at work.\n", id, server);
    else
        printf("Lease %llu on %s is suspended: %s is in host memory, and %s stays on the device.\n", id, server,
               SIZE_TEXT(swapped), SIZE_TEXT(field_count(lease, "memory_used") - swapped));
    int status = lease && is_out ? EXIT_SUCCESS : EXIT_FAILURE;
    json_decref(lease);
    json_decref(answer);
    return status;
}
