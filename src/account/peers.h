/* Peer groups: which of a tenant's devices on one server NCCL may take for the GPUs of one host.
 *
 * Devices of one group can reach each other's memory. No two leases have the same GPU in one group, since NCCL refuses
 * two ranks on one GPU of a host. A lease gets its groups only when a process of it starts NCCL, so that other leases
 * on those GPUs part no ranks. The worker asks through the account, and server/lease/peers.h answers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a device's terms hold in place of a group. */
enum { PEERS_UNKNOWN, PEERS_WANTED, PEERS_FIRST_GROUP };

/* Waits for the server's next step, the first time. Returns PEERS_UNKNOWN if no server answers. */
uint32_t account_peer_group(unsigned device);

/* Says that a process of the lease is one of several ranks. Others may spin for its work, in leases that this server
 * knows nothing of. So from then on no hold lasts long, and if it can be, the lease is never swapped. */
void account_note_ranks(void);
bool account_has_ranks(void);
