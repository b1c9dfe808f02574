/* The configuration file: [client] and [server] set options, and each [tenant NAME] gives keys and ceilings. */
#pragma once

#include "base/options.h"
#include "server/config/tenants.h"

#include <limits.h>

struct config {
    char *path; /* null if there is no file */
    struct option_file options;
    struct tenant_table tenants;
};

/* A server reads [server] and the tenants; any other command reads [client]. Logs a failure, with file and line. */
int config_load(bool serving, struct config *out);

/* Adds the tenants of each file *.conf in the folder, leaving out hidden ones. Logs a failure in the same way. */
int config_load_tenants(struct config *config, const char *folder);

void config_fini(struct config *config);

/* For when no server is set: looks for a file that names some and was not read, because another hides it or because it
 * is under a name or in a folder that people try by mistake. */
bool config_find_unread_servers(char path[PATH_MAX]);

/* Gives "yonder/`name`" in the folder that an XDG variable names, or else in `fallback` under the home folder. Returns
 * false if there is neither, or the path is too long. */
bool config_user_path(const char *variable, const char *fallback, const char *name, char *path, size_t capacity);
