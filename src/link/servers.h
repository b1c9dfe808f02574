/* Which servers to use: lists as people write them, and the leases that `yonder run` hands to its processes. */
#pragma once

#include "link/core/key.h"
#include "link/core/net.h"

/* Holds "TOKEN@HOST:PORT" for each lease of the run, with commas between; or the full path of the leases'
 * folders (lease_folder.h). */
#define SERVERS_LEASE_VARIABLE "YONDER_LEASE"

enum { SERVERS_MAX = 4096 };

struct server_entry {
    struct net_name name;
    struct device_list devices; /* empty unless the list names them */
    bool leased;
    uint8_t lease[PROTOCOL_TOKEN_SIZE];
    /* Of a lease from a folder, and otherwise empty: its own key, and the path of its watchdog's socket. */
    struct key key;
    char watchdog[108];
};

struct server_list {
    struct server_entry *entries; /* the caller frees them */
    size_t count;
    bool takes_all; /* the entries are the run's devices, not servers to choose from */
};

bool servers_are_set(void);

/* Whether servers_read would give the configuration's list. */
bool servers_are_from_file(void);

/* A digest of the list that servers_read would read. Its separators and comments make no difference. */
uint64_t servers_digest(void);

/* Reads --server or its variable, else rCUDA's variables, else the configuration. Neighbours that name different
 * devices of one server become one entry. Returns -ENOENT if none is set; logs any other failure, which
 * may be a misspelt variable. */
int servers_read(struct server_list *out);

/* Makes servers_read give these, as the process's very devices, once a choice has been made among those that are set.
 * A count of 0 undoes it. No other thread may be in servers_read. */
void servers_override(const struct server_entry *entries, size_t count);

static inline bool server_has_own_key(const struct server_entry *server)
{
    return *server->key.lease;
}

bool servers_are_leased(void);
int servers_read_leases(struct server_list *out);

/* A token as hexadecimal text. A ticket has the same size, and is written in the same way. */
enum { SERVERS_TOKEN_TEXT_SIZE = 2 * PROTOCOL_TOKEN_SIZE + 1 };
void servers_format_token(const uint8_t token[PROTOCOL_TOKEN_SIZE], char text[SERVERS_TOKEN_TEXT_SIZE]);
bool servers_parse_token(const char *text, uint8_t token[PROTOCOL_TOKEN_SIZE]);
