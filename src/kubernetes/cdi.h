/* What a container gets, as files of the Container Device Interface: the client, and the folder of each of its leases.
 */
#pragma once

#include "kubernetes/files.h"

/* The name of a claim's lease for the container runtime, from the claim's UID and the lease's index. */
#define CDI_KIND "yonder.local/lease"
#define CDI_DEVICE_FORMAT "%s-%02zu"

/* Copies the client out of the plug-in's image to the node. Logs a failure. */
int cdi_install_client(void);

/* The folder on the node that holds a claim's lease. */
struct path cdi_lease_folder(const char *uid, size_t index);

int cdi_write(const char *uid, size_t lease_count);
void cdi_remove(const char *uid);
