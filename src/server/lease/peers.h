/* Gives leases their peer groups: see account/peers.h. The groups are kept in the accounts, and so outlast a restart.
 */
#pragma once

#include "server/lease/table.h"

/* Does nothing unless a worker of the lease has asked. */
void peers_answer(const struct lease_table *table, struct lease *lease);
