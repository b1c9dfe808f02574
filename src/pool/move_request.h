/* Asks a server to move one of its leases, and waits for the outcome. */
#pragma once

#include "pool/control_client.h"

/* Takes over `question`, which asks "move". Returns how the move has ended, as the server describes that; its "state"
 * is "unknown" if the server was lost meanwhile. */
json_t *move_request(const struct admission_settings *settings, const struct net_name *source, json_t *question);

bool move_is_in_state(const json_t *outcome, const char *state);
