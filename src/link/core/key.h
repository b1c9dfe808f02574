/* A tenant's key and the file that holds it: one line, "yonder-key-v1 TENANT SECRET", the secret in hexadecimal. */
#pragma once

#include "link/core/protocol.h"

enum { KEY_DIGEST_SIZE = 8 + 1, KEY_LEASE_SIZE = 2 * PROTOCOL_PROOF_SIZE + 1 };

struct key {
    char tenant[64];
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    /* Empty, but in a lease's key: the digest of the tenant's key that it is derived from, and its lease's name. */
    char parent[KEY_DIGEST_SIZE], lease[KEY_LEASE_SIZE];
};

/* What a client calls its key in the clear: the tenant, a colon, and a digest that tells the tenant's keys apart.
 * A lease's key has its parent's identity, another colon and its lease's name. */
enum { KEY_IDENTITY_SIZE = 64 + KEY_DIGEST_SIZE + KEY_LEASE_SIZE };
void key_identity(const struct key *key, char identity[KEY_IDENTITY_SIZE]);

/* A lease's key lets a process run under that one lease, and do nothing else. A server derives it again from the
 * identity, so it keeps no record of it. A lease's name is public, and is a one-way function of its token. */
bool key_name_lease(const uint8_t token[PROTOCOL_TOKEN_SIZE], char name[KEY_LEASE_SIZE]);
bool key_derive(const struct key *parent, const char name[KEY_LEASE_SIZE], struct key *out);
bool key_derive_for_token(const struct key *parent, const uint8_t token[PROTOCOL_TOKEN_SIZE], struct key *out);

bool key_equals(const struct key *a, const struct key *b);

/* A tenant's name is also a folder's: 1 to 63 ASCII letters, digits, '-', '_' and '.', the first not a '.'. */
bool key_tenant_is_valid(const char *name);

/* These log the cause of a failure and return a negative errno. */
int key_generate(const char *tenant, struct key *out);
int key_load(const char *path, struct key *out);
/* If set, key_load calls it with each file that it opens, so that a server can hide every key file from its workers. */
extern void (*key_on_open)(const char *path);
/* Makes a file that only its owner can read. Never overwrites one. */
int key_save(const struct key *key, const char *path);
