/* One message on a lane of a connection; wire/network.h has the format. These block, and return 0 or a negative errno.
 */
#pragma once

#include "base/spans.h"
#include "link/core/lane.h"
#include "wire/network.h"

/* The receiver's word that it has room for a message, and the sender's wait for the next such word. */
int message_ask(struct lane *lane, struct network_header room);
int message_await_ask(struct lane *lane, struct network_header *room);

/* Fails with -EMSGSIZE if the bytes do not fit the room. */
int message_send(struct lane *lane, struct network_header room, struct span bytes);

/* Gives the message's size. `is_stamped` says that a kernel is polling the room itself; see mirror/stamps.h. Its start
 * must then be a multiple of 8. */
int message_receive(struct lane *lane, uint32_t number, struct span room, bool is_stamped, uint32_t *size);
