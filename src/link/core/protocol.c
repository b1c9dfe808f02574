#include "link/core/protocol.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

static const struct hello ours = {{'Y', 'O', 'N', 'D', 'E', 'R'}, PROTOCOL_LINK_VERSION, PROTOCOL_CALL_VERSION, 0};

struct hello hello_make(unsigned code)
{
    struct hello hello = ours;
    hello.code = (uint16_t)code;
    return hello;
}

bool hello_is_ours(const void *bytes, size_t size)
{
    return memcmp(bytes, ours.magic, size < sizeof ours.magic ? size : sizeof ours.magic) == 0;
}

bool hello_is_compatible(const struct hello *hello)
{
    return hello->link_version == ours.link_version && hello->call_version == ours.call_version;
}

bool protocol_prove(const uint8_t *key, size_t key_size, const void *bytes, size_t size,
                    uint8_t proof[PROTOCOL_PROOF_SIZE])
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), key, (int)key_size, bytes, size, digest, NULL))
        return false;
    memcpy(proof, digest, PROTOCOL_PROOF_SIZE);
    return true;
}

bool goodbye_make(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end sender, struct goodbye *out)
{
    const char *text = sender == LINK_END_CLIENT ? "client goodbye" : "worker goodbye";
    return protocol_prove(secret, PROTOCOL_SECRET_SIZE, text, strlen(text), out->proof);
}

void claim_sign(struct lane_claim *claim, const uint8_t secret[PROTOCOL_SECRET_SIZE])
{
    protocol_prove(secret, PROTOCOL_SECRET_SIZE, claim, offsetof(struct lane_claim, proof), claim->proof);
}

bool claim_is_signed(const struct lane_claim *claim, const uint8_t secret[PROTOCOL_SECRET_SIZE])
{
    uint8_t proof[PROTOCOL_PROOF_SIZE];
    return protocol_prove(secret, PROTOCOL_SECRET_SIZE, claim, offsetof(struct lane_claim, proof), proof) &&
           CRYPTO_memcmp(proof, claim->proof, sizeof proof) == 0;
}
