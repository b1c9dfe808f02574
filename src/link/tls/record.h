/* The records of a TLS 1.3 connection after its handshake (RFC 8446, 5.2), sealed and opened with OpenSSL's AES-GCM.
 * libssl copies each record through a buffer of its own, and one SSL object cannot send and receive at once. Here
 * nothing is copied, and the two directions share no state and need no lock.
 *
 * On an H200 with OpenSSL 3.6.4, in alternating rounds over loopback, libssl's own record layer made CUDA copies of 256
 * MiB 13% slower up and 19 to 20% slower down, and a launch and wait 0.2 us longer. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    TLS_SECRET_SIZE = 32,
    TLS_HEADER_SIZE = 5,
    TLS_MOST_TEXT = 1 << 14,
    TLS_MARGIN = 256, /* for a record's header and tag, and a key update before it */
    TLS_BUFFER_SIZE =
        16 *
        (TLS_MOST_TEXT + TLS_MARGIN), /* large enough for few system calls, and small enough for the core's own cache */
    TLS_RECORDS_PER_KEY = 1 << 20,    /* RFC 8446, 5.5, allows AES-GCM 2^24.5 */
};

enum tls_content { TLS_HANDSHAKE = 22, TLS_DATA = 23 };

/* One direction of a connection: its present key, and the bytes on their way. It must start as all zeros. */
struct tls_flow {
    EVP_CIPHER_CTX *cipher;
    uint8_t secret[TLS_SECRET_SIZE], iv[12];
    uint64_t sequence;
    size_t text_start, text_end; /* the range of `bytes` that is decrypted but not yet handed out */
    size_t start, end;           /* the range of `bytes` that holds sealed records */
    uint8_t bytes[TLS_BUFFER_SIZE];
};

/* `secret` is the direction's application traffic secret. */
bool tls_flow_init(struct tls_flow *flow, const uint8_t *secret, bool sealing);
void tls_flow_fini(struct tls_flow *flow);

/* The size of what follows a record's header. */
size_t tls_record_size(const uint8_t *header);

/* To seal a record, begin it with its size, add that many bytes in any pieces, and end it. The caller makes sure that
 * the buffer has room for `size` plus TLS_MARGIN. */
bool tls_seal_begin(struct tls_flow *flow, size_t size);
bool tls_seal_add(struct tls_flow *flow, const void *bytes, size_t size);
bool tls_seal_end(struct tls_flow *flow, enum tls_content content);

/* Whether tls_open has something to report without more bytes. */
bool tls_can_open(const struct tls_flow *flow);

/* Call it only while tls_can_open is false. Returns how many received bytes may be added at `end`. */
size_t tls_make_room(struct tls_flow *flow);

/* Call it only while tls_can_open is true. Hands out text of one record and returns its size, which may be 0, or fails
 * with -EBADMSG. It may write anywhere in `buffer`, but leaves nothing there of a forged record. */
ssize_t tls_open(struct tls_flow *flow, void *buffer, size_t capacity);
