#include "link/lease_folder.h"

#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT "yonder-lease-v1"

enum { SECRET_TEXT_SIZE = 2 * PROTOCOL_SECRET_SIZE + 1 };

size_t lease_folder_format(const struct server_entry *entry, char line[LEASE_FOLDER_LINE_SIZE])
{
    char token[SERVERS_TOKEN_TEXT_SIZE], identity[KEY_IDENTITY_SIZE], secret[SECRET_TEXT_SIZE];
    servers_format_token(entry->lease, token);
    key_identity(&entry->key, identity);
    OPENSSL_buf2hexstr_ex(secret, sizeof secret, NULL, entry->key.secret, sizeof entry->key.secret, '\0');
    return (size_t)snprintf(line, LEASE_FOLDER_LINE_SIZE, FORMAT " %s %s %s %s\n", token, entry->name.text, identity,
                            secret);
}

bool lease_folder_parse(const char *line, struct server_entry *out)
{
    char token[SERVERS_TOKEN_TEXT_SIZE], server[sizeof out->name.text], secret[SECRET_TEXT_SIZE];
    size_t size = 0;
    *out = (struct server_entry){.leased = true};
    struct key *key = &out->key;
    bool sound = sscanf(line, FORMAT " %32s %265s %63[^: ]:%8[0-9a-f]:%32[0-9a-f] %64s", token, server, key->tenant,
                        key->parent, key->lease, secret) == 6 &&
                 servers_parse_token(token, out->lease) && net_parse_name(server, &out->name) == 0 &&
                 key_tenant_is_valid(key->tenant) &&
                 OPENSSL_hexstr2buf_ex(key->secret, sizeof key->secret, &size, secret, '\0');
    ERR_clear_error();
    return sound && size == sizeof key->secret;
}

int lease_folder_read(const char *folder, struct server_entry *out)
{
    char path[PATH_MAX], line[LEASE_FOLDER_LINE_SIZE];
    FILE *file = snprintf(path, sizeof path, "%s/" LEASE_FOLDER_LEASE, folder) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file)
        return -errno;
    bool sound = fgets(line, sizeof line, file) && lease_folder_parse(line, out);
    fclose(file);
    explicit_bzero(line, sizeof line);
    if (snprintf(out->watchdog, sizeof out->watchdog, "%s/" LEASE_FOLDER_WATCHDOG, folder) >= (int)sizeof out->watchdog)
        *out->watchdog = '\0';
    return sound ? 0 : -EBADMSG;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Unlike alphasort, it does not depend on the program's locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int lease_folder_read_all(const char *parent, struct server_list *out)
{
    struct dirent **names;
    int count = scandir(parent, &names, is_visible, compare_names);
    int status = count > 0 ? 0 : count < 0 ? -errno : -ENOENT;
    *out = (struct server_list){.takes_all = true};
    if (count > 0 && !(out->entries = calloc((size_t)count, sizeof *out->entries)))
        status = -ENOMEM;
    for (int i = 0; i < count; i++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", parent, names[i]->d_name);
        if (status == 0)
            status = lease_folder_read(folder, &out->entries[out->count++]);
        free(names[i]);
    }
    if (count >= 0)
        free(names);
    if (status < 0)
        log_error(
            "cannot read the leases in \"%s\": %s. In a pod, delete the pod; elsewhere, unset " SERVERS_LEASE_VARIABLE
            ".",
            parent, strerror(-status));
    return status < 0 ? -EINVAL : 0;
}
