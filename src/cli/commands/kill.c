#include "base/deadline.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/support/numbered_lease.h"
#include "cli/support/table.h"
#include "job/pool_options.h"

enum { PATIENCE_US = 30000000, POLL_US = 20000 };

int kill_main(char **operands)
{
    json_t *answer = numbered_lease_ask(operands[0], sign_question(json_pack("{s:s}", "ask", "kill")));
    if (!answer)
        return EXIT_FAILURE;
    /* The lease lasts until its workers are dead, and only then is their memory free. */
    int64_t deadline = deadline_in(PATIENCE_US);
    bool active;
    while ((active = numbered_lease_is_active(answer)) && deadline_left(deadline) > 0)
        pace_sleep(POLL_US);
    if (active)
        log_error("the workers of lease %llu on %s were killed and have not ended. See nvidia-smi and dmesg there.",
                  field_count(answer, "lease"), field_text(answer, "server"));
    else
        printf("Lease %llu on %s has ended.\n", field_count(answer, "lease"), field_text(answer, "server"));
    json_decref(answer);
    return active ? EXIT_FAILURE : EXIT_SUCCESS;
}
