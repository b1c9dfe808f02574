/* A lease's watchdog: a process that says goodbye for those that are killed before they can. It tells the server of
 * each process of the lease that ends on this machine (see link/watchdog_socket.h), and releases the lease if its
 * holder ends without having done so. It exits when the holder and those processes have gone and the server has been
 * told, or has been out of reach for the grace period. */
#pragma once

#include "link/admission.h"

/* Forks, so no other thread may be inside OpenSSL. The watchdog is not the caller's child, and is in a session of its
 * own. Returns a negative errno, or a descriptor that closes on exec: once its last copy is closed, the holder counts
 * as gone. */
int watchdog_start(const struct admission_settings *settings, const struct server_entry *server, const char *token);

/* Says that the server has confirmed the lease's release. */
void watchdog_note_released(int fd);

/* Returns once the watchdog can tell the run's later processes of it, or after a second. */
void watchdog_note_moved(int fd, const struct net_name *server);
