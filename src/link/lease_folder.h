/* Leases that reach a process as folders, as a pod's do. Each holds all that the process needs, with a key that is good
 * for that lease alone. They are read at each connection, so a lease can be replaced while its container runs. */
#pragma once

#include "link/servers.h"

/* Where a container has its leases' folders. */
#define LEASE_FOLDERS "/run/yonder/leases"

/* In a lease's folder: a file of one line, "yonder-lease-v1 TOKEN HOST:PORT IDENTITY SECRET", and a socket. */
#define LEASE_FOLDER_LEASE "lease"
#define LEASE_FOLDER_WATCHDOG "watchdog"

enum { LEASE_FOLDER_LINE_SIZE = 512 };

/* The line has the entry's name, token and key. Returns its length. */
size_t lease_folder_format(const struct server_entry *entry, char line[LEASE_FOLDER_LINE_SIZE]);
bool lease_folder_parse(const char *line, struct server_entry *out);

/* Returns a negative errno, and logs nothing. */
int lease_folder_read(const char *folder, struct server_entry *out);

/* Reads each folder in `parent`, in the order of their names. Logs a failure. */
int lease_folder_read_all(const char *parent, struct server_list *out);
