/* A tenant's key and the file that holds it: one line, "yonder-key-v1 TENANT SECRET", the secret in hexadecimal. */
#pragma once

#include "link/core/protocol.h"

struct key {
    char tenant[64];
    uint8_t secret[PROTOCOL_SECRET_SIZE];
};

/* What a client calls its key in the clear: the tenant, a colon, and a digest that tells the tenant's keys apart. */
enum { KEY_IDENTITY_SIZE = 64 + 9 };
void key_identity(const struct key *key, char identity[KEY_IDENTITY_SIZE]);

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
