/* A handle has no room for a tag, so this is a permutation of all its bytes: Luby and Rackoff's four Feistel rounds,
 * with HMAC-SHA-256 as the round function. */
#include "worker/core/seal.h"

#include "worker/core/outbox.h"

#include <assert.h>
#include <errno.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

enum { ROUNDS = 4 };

static uint8_t secret[LINK_TENANT_SECRET_SIZE];

void seal_init(const struct link_grant *grant)
{
    memcpy(secret, grant->tenant_secret, sizeof secret);
}

/* One round: XORs one half with a keyed hash of the other. It is its own inverse, so decryption runs the rounds
 * backwards. */
static void mix(uint8_t *handle, size_t half, uint8_t round)
{
    uint8_t input[1 + SHA256_DIGEST_LENGTH] = {round}, mask[SHA256_DIGEST_LENGTH];
    memcpy(input + 1, handle + (round % 2 ? 0 : half), half);
    if (!HMAC(EVP_sha256(), secret, sizeof secret, input, 1 + half, mask, NULL))
        outbox_exit(-ENOMEM);
    for (size_t i = 0; i < half; i++)
        handle[(round % 2 ? half : 0) + i] ^= mask[i];
}

static void permute(uint8_t *handle, size_t size, bool opening)
{
    static const uint8_t zeros[2 * SHA256_DIGEST_LENGTH];
    assert(size % 2 == 0 && size <= sizeof zeros);
    if (memcmp(handle, zeros, size) == 0)
        return;
    for (int round = 0; round < ROUNDS; round++)
        mix(handle, size / 2, (uint8_t)(opening ? ROUNDS - 1 - round : round));
}

void seal_encrypt(void *handle, size_t size)
{
    permute(handle, size, false);
}

void seal_decrypt(void *handle, size_t size)
{
    permute(handle, size, true);
}

/* A round that no permutation has, so a name tells nothing of any handle. */
uint64_t seal_name(uint32_t number)
{
    uint64_t name;
    uint8_t halves[2 * sizeof name] = {0};
    memcpy(halves + sizeof name, &number, sizeof number);
    mix(halves, sizeof name, ROUNDS);
    memcpy(&name, halves, sizeof name);
    return name;
}
