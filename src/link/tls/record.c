#include "link/tls/record.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>
#include <sys/param.h>

enum { KEY_SIZE = 16, TAG_SIZE = 16, TRAILER_SIZE = 1 + TAG_SIZE };

static const uint8_t header_start[] = {TLS_DATA, 3, 3};
static const uint8_t key_update[] = {24, 0, 0, 1, 0}; /* a KeyUpdate message that does not ask for one in return */

/* ---- Keys (RFC 8446, 7.1 to 7.3) */

static bool expand(const uint8_t *secret, const char *label, uint8_t *out, size_t size)
{
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", strlen("SHA256")),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret, TLS_SECRET_SIZE),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PREFIX, "tls13 ", strlen("tls13 ")),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_LABEL, (void *)label, strlen(label)),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
    bool derived = context && EVP_KDF_derive(context, out, size, parameters) > 0;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return derived;
}

static bool take_secret(struct tls_flow *flow, const uint8_t *secret)
{
    uint8_t key[KEY_SIZE];
    memcpy(flow->secret, secret, sizeof flow->secret);
    flow->sequence = 0;
    bool taken = expand(secret, "key", key, sizeof key) && expand(secret, "iv", flow->iv, sizeof flow->iv) &&
                 EVP_CipherInit_ex(flow->cipher, NULL, NULL, key, NULL, -1);
    explicit_bzero(key, sizeof key);
    return taken;
}

static bool change_key(struct tls_flow *flow)
{
    uint8_t next[TLS_SECRET_SIZE];
    bool changed = expand(flow->secret, "traffic upd", next, sizeof next) && take_secret(flow, next);
    explicit_bzero(next, sizeof next);
    return changed;
}

bool tls_flow_init(struct tls_flow *flow, const uint8_t *secret, bool sealing)
{
    flow->cipher = EVP_CIPHER_CTX_new();
    return flow->cipher && EVP_CipherInit_ex(flow->cipher, EVP_aes_128_gcm(), NULL, NULL, NULL, sealing) &&
           take_secret(flow, secret);
}

void tls_flow_fini(struct tls_flow *flow)
{
    EVP_CIPHER_CTX_free(flow->cipher);
    explicit_bzero(flow->secret, sizeof flow->secret);
}

/* ---- Both directions */

size_t tls_record_size(const uint8_t *header)
{
    return (size_t)header[3] << 8 | header[4];
}

static bool transform(struct tls_flow *flow, uint8_t *to, const uint8_t *from, size_t size)
{
    return EVP_CipherUpdate(flow->cipher, to, &(int){0}, from, (int)size);
}

/* Starts a record with the next nonce, and makes the authentication tag cover its header. */
static bool begin(struct tls_flow *flow, const uint8_t *header)
{
    uint8_t nonce[sizeof flow->iv];
    memcpy(nonce, flow->iv, sizeof nonce);
    for (size_t i = 0; i < sizeof flow->sequence; i++)
        nonce[sizeof nonce - 1 - i] ^= flow->sequence >> 8 * i;
    flow->sequence++;
    return EVP_CipherInit_ex(flow->cipher, NULL, NULL, NULL, nonce, -1) &&
           transform(flow, NULL, header, TLS_HEADER_SIZE);
}

static bool finish(struct tls_flow *flow)
{
    return EVP_CipherFinal_ex(flow->cipher, (uint8_t[1]){0}, &(int){0}) > 0;
}

/* ---- Sealing */

static bool add_header(struct tls_flow *flow, size_t size)
{
    uint8_t *header = flow->bytes + flow->end;
    memcpy(header, header_start, sizeof header_start);
    header[3] = (size + TRAILER_SIZE) >> 8;
    header[4] = size + TRAILER_SIZE;
    flow->end += TLS_HEADER_SIZE;
    return begin(flow, header);
}

bool tls_seal_begin(struct tls_flow *flow, size_t size)
{
    if (flow->sequence >= TLS_RECORDS_PER_KEY &&
        !(add_header(flow, sizeof key_update) && tls_seal_add(flow, key_update, sizeof key_update) &&
          tls_seal_end(flow, TLS_HANDSHAKE) && change_key(flow)))
        return false;
    return add_header(flow, size);
}

bool tls_seal_add(struct tls_flow *flow, const void *bytes, size_t size)
{
    flow->end += size;
    return transform(flow, flow->bytes + flow->end - size, bytes, size);
}

bool tls_seal_end(struct tls_flow *flow, enum tls_content content)
{
    if (!tls_seal_add(flow, &(uint8_t){content}, 1) || !finish(flow))
        return false;
    flow->end += TAG_SIZE;
    return EVP_CIPHER_CTX_ctrl(flow->cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, flow->bytes + flow->end - TAG_SIZE) > 0;
}

/* ---- Opening */

static bool is_sound(const uint8_t *header)
{
    size_t size = tls_record_size(header);
    return memcmp(header, header_start, sizeof header_start) == 0 && size >= TRAILER_SIZE &&
           size <= TLS_MOST_TEXT + TRAILER_SIZE;
}

bool tls_can_open(const struct tls_flow *flow)
{
    const uint8_t *header = flow->bytes + flow->start;
    size_t held = flow->end - flow->start;
    return flow->text_start < flow->text_end ||
           (held >= TLS_HEADER_SIZE && (!is_sound(header) || held >= TLS_HEADER_SIZE + tls_record_size(header)));
}

size_t tls_make_room(struct tls_flow *flow)
{
    if (flow->start) {
        flow->end -= flow->start;
        memmove(flow->bytes, flow->bytes + flow->start, flow->end);
        flow->start = 0;
    }
    return sizeof flow->bytes - flow->end;
}

/* Returns how many bytes of data it has put at `text`, or -EBADMSG. */
static ssize_t open_record(struct tls_flow *flow, uint8_t *header, uint8_t *text)
{
    size_t size = tls_record_size(header) - TRAILER_SIZE;
    uint8_t *sealed = header + TLS_HEADER_SIZE, content;
    if (!begin(flow, header) || !transform(flow, text, sealed, size) || !transform(flow, &content, sealed + size, 1) ||
        EVP_CIPHER_CTX_ctrl(flow->cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, sealed + size + 1) <= 0 || !finish(flow)) {
        explicit_bzero(text, size);
        return -EBADMSG;
    }
    while (content == 0 && size > 0) /* padding */
        content = text[--size];
    if (content == TLS_DATA)
        return (ssize_t)size;
    bool updates = content == TLS_HANDSHAKE && size == sizeof key_update && memcmp(text, key_update, size) == 0;
    return updates && change_key(flow) ? 0 : -EBADMSG;
}

ssize_t tls_open(struct tls_flow *flow, void *buffer, size_t capacity)
{
    if (flow->text_start == flow->text_end) {
        uint8_t *header = flow->bytes + flow->start;
        if (!is_sound(header))
            return -EBADMSG;
        size_t body = flow->start + TLS_HEADER_SIZE;
        flow->start = body + tls_record_size(header);
        if (tls_record_size(header) - TRAILER_SIZE <= capacity)
            return open_record(flow, header, buffer);
        ssize_t size = open_record(flow, header, flow->bytes + body);
        if (size < 0)
            return size;
        flow->text_start = body;
        flow->text_end = body + (size_t)size;
    }
    size_t size = MIN(capacity, flow->text_end - flow->text_start);
    memcpy(buffer, flow->bytes + flow->text_start, size);
    flow->text_start += size;
    return (ssize_t)size;
}
