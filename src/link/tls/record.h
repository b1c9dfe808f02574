/* The records of a TLS 1.3 connection after its handshake (RFC 8446, 5.2), sealed and opened with OpenSSL's AES-GCM.
 * libssl would take twice as long for a full record and four times for a short one, since it copies each and shares
 * its state between the directions. Here the two directions share nothing. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    TLS_SECRET_SIZE = 32,
    TLS_HEADER_SIZE = 5,
    TLS_MOST_TEXT = 1 << 14,
    TLS_MARGIN = 256,                                    /* for a record's header and tag, and a key update before it */
    TLS_BUFFER_SIZE = 16 * (TLS_MOST_TEXT + TLS_MARGIN), /* few system calls, yet still in the core's own cache */
    TLS_RECORDS_PER_KEY = 1 << 20,                       /* RFC 8446, 5.5, allows AES-GCM 2^24.5 */
};

enum tls_content { TLS_HANDSHAKE = 22, TLS_DATA = 23 };

/* One direction: its present key, and the bytes on their way. It starts as zeros. */
struct tls_flow {
    EVP_CIPHER_CTX *cipher;
    uint8_t secret[TLS_SECRET_SIZE], iv[12];
    uint64_t sequence;
    size_t text_start, text_end; /* opened, and not yet handed out */
    size_t start, end;           /* sealed */
    uint8_t bytes[TLS_BUFFER_SIZE];
};

/* `secret` is the direction's application traffic secret. */
bool tls_flow_init(struct tls_flow *flow, const uint8_t *secret, bool sealing);
void tls_flow_fini(struct tls_flow *flow);

/* The size of what follows a record's header. */
size_t tls_record_size(const uint8_t *header);

/* A record is begun where it fits with TLS_MARGIN, given `size` bytes in any pieces, and ended. */
bool tls_seal_begin(struct tls_flow *flow, size_t size);
bool tls_seal_add(struct tls_flow *flow, const void *bytes, size_t size);
bool tls_seal_end(struct tls_flow *flow, enum tls_content content);

/* Whether tls_open has something to report without more bytes. */
bool tls_can_open(const struct tls_flow *flow);

/* While it has not: returns how many bytes may be added at `end`. */
size_t tls_make_room(struct tls_flow *flow);

/* While it has: hands out text of one record, which may have none, or fails with -EBADMSG. It may write anywhere in
 * `buffer`, but leaves nothing there of a forged record. */
ssize_t tls_open(struct tls_flow *flow, void *buffer, size_t capacity);
