/* TLS 1.3 with a pre-shared key and AES-128-GCM: the settings that every end shares, and the lane that uses them. */
#pragma once

#include "link/core/key.h"
#include "link/core/lane.h"
#include "link/tls/record.h"

#include <openssl/types.h>

struct tls_secret {
    bool known;
    uint8_t bytes[TLS_SECRET_SIZE];
};

/* The keys that one end may use, by their identities. A client offers the first. */
struct tls_keys {
    const struct key *keys;
    size_t count;
    const struct key *chosen;   /* set during the handshake, and proven once that has succeeded */
    char lease[KEY_LEASE_SIZE]; /* set with it: empty, or the lease whose key the client has derived from it */
    bool accepts_lease_keys;
    char identity[KEY_IDENTITY_SIZE];
    struct tls_secret *traffic; /* null, or where to put the secrets of the client's records and the server's */
};

/* Starts OpenSSL so that it cannot disturb the program that hosts the client: it reads no configuration file and
 * installs no handler at exit. Call it before any other use of OpenSSL. */
int tls_init(void);

/* `keys` must outlive the handshake. Returns null if memory is short. */
SSL *tls_create(struct tls_keys *keys, bool accepting);

/* Wraps `carrier`, which it takes over even if it fails and returns null. */
struct lane *tls_lane_create(struct lane *carrier, const struct key *key, bool accepting);

/* Sends a client's first flight, so that it need not wait for the server's hello. */
int tls_lane_begin(struct lane *lane);

/* Reads nothing beyond the handshake, so the carrier can be used bare afterwards. Fails with -EKEYREJECTED if the ends
 * hold different keys. */
int tls_lane_handshake(struct lane *lane, int64_t deadline);

/* Makes a lane of a socket whose claim has been accepted, and does the handshake under `secret`. Takes over `fd`. */
int tls_lane_secure(int fd, const uint8_t secret[PROTOCOL_SECRET_SIZE], bool accepting, int64_t deadline,
                    struct lane **out);

/* Where the lane keeps its carrier, so that it can be replaced. Both ends must do so at the same point of the stream,
 * with no record under way. */
struct lane **tls_lane_carrier(struct lane *lane);

/* Ends the encryption: frees the lane and returns its carrier. */
struct lane *tls_lane_unwrap(struct lane *lane);
