/* Servers, devices and amounts as Kubernetes writes them. A claim's allocation has only the names of a pool and of a
 * device, so those say where the device is. */
#pragma once

#include "link/core/net.h"

enum { NAMES_SIZE = 254 };

/* Whether it is a DNS subdomain in lower case, as the names of Kubernetes' objects and their UIDs are. Such a name is
 * safe in a path and in a URL. */
bool names_is_valid(const char *name);

/* Each server is a pool: "gpu7.example.org/8308", or "ipv6/" before an address of 32 hexadecimal digits. Fails if the
 * host's name is none that Kubernetes allows. */
bool names_format_pool(const struct net_name *server, char pool[NAMES_SIZE]);
bool names_parse_pool(const char *pool, struct net_name *server);

/* A device is this and its number on the server. */
#define NAMES_DEVICE_PREFIX "device-"
bool names_parse_device(const char *device, unsigned *number);

/* Reads a quantity in the canonical form that the API server gives it, such as "1536Mi", "2G" or "12e3". Rounds up. */
bool names_parse_quantity(const char *text, uint64_t *out);
