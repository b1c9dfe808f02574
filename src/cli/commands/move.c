#include "cli/commands/commands.h"
#include "cli/commands/mover.h"
#include "cli/support/numbered_lease.h"

int move_main(char **operands)
{
    struct mover mover;
    if (mover_open(&mover) < 0)
        return EXIT_USAGE;
    const json_t *lease;
    json_t *source = numbered_lease_find(operands[0], &lease);
    bool has_moved = source && mover_move(&mover, source, lease) == LEASE_MOVED;
    json_decref(source);
    mover_close(&mover);
    return has_moved ? EXIT_SUCCESS : EXIT_FAILURE;
}
