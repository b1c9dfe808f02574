#include "link/tls/tls.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static SSL_CTX *context;

static SSL_SESSION *make_session(SSL *ssl, const struct key *key)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, key->secret, sizeof key->secret) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *length, SSL_SESSION **out)
{
    (void)digest;
    struct tls_keys *keys = SSL_get_app_data(ssl);
    keys->chosen = keys->keys;
    key_identity(keys->chosen, keys->identity);
    *name = (const unsigned char *)keys->identity;
    *length = strlen(keys->identity);
    *out = make_session(ssl, keys->chosen);
    return *out != NULL;
}

/* For an unknown identity this gives no session. The handshake then looks for a certificate, and fails since there is
 * none. */
static int find_key(SSL *ssl, const unsigned char *name, size_t length, SSL_SESSION **out)
{
    struct tls_keys *keys = SSL_get_app_data(ssl);
    *out = NULL;
    for (const struct key *key = keys->keys; key < keys->keys + keys->count; key++) {
        if (strlen(key->tenant) >= length || memcmp(key->tenant, name, strlen(key->tenant)) != 0)
            continue;
        key_identity(key, keys->identity);
        size_t own = strlen(keys->identity);
        bool names_lease = keys->accepts_lease_keys && length == own + KEY_LEASE_SIZE && name[own] == ':';
        if ((length != own && !names_lease) || memcmp(keys->identity, name, own) != 0)
            continue;
        keys->chosen = key;
        snprintf(keys->lease, sizeof keys->lease, "%.*s", names_lease ? KEY_LEASE_SIZE - 1 : 0,
                 name + own + names_lease);
        /* An empty name would pass for the tenant's own key. */
        if (names_lease && strspn(keys->lease, "0123456789abcdef") != KEY_LEASE_SIZE - 1)
            return 0;
        struct key derived;
        *out = !names_lease                             ? make_session(ssl, key)
               : key_derive(key, keys->lease, &derived) ? make_session(ssl, &derived)
                                                        : NULL;
        explicit_bzero(&derived, sizeof derived);
        return *out != NULL;
    }
    return 1;
}

/* A line of the key log is the only form in which libssl gives out a secret: a label, the client's random bytes, and
 * the secret. */
static void note_secret(const SSL *ssl, const char *line)
{
    static const char *const labels[] = {"CLIENT_TRAFFIC_SECRET_0 ", "SERVER_TRAFFIC_SECRET_0 "};
    const struct tls_keys *keys = SSL_get_app_data(ssl);
    for (int end = 0; end < 2; end++) {
        if (strncmp(line, labels[end], strlen(labels[end])) != 0 || !keys->traffic)
            continue;
        struct tls_secret *secret = &keys->traffic[end];
        size_t size;
        secret->known = OPENSSL_hexstr2buf_ex(secret->bytes, TLS_SECRET_SIZE, &size, strrchr(line, ' ') + 1, '\0') &&
                        size == TLS_SECRET_SIZE;
    }
}

static void make_context(void)
{
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_SSL_STRINGS |
                              OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS,
                          NULL))
        return;
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    if (!made || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") || !SSL_CTX_set1_groups_list(made, "X25519")) {
        SSL_CTX_free(made);
        return;
    }
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    SSL_CTX_set_keylog_callback(made, note_secret);
    context = made;
}

int tls_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    return context ? 0 : -ENOMEM;
}

SSL *tls_create(struct tls_keys *keys, bool accepting)
{
    SSL *ssl = tls_init() == 0 ? SSL_new(context) : NULL;
    if (!ssl || !SSL_set_app_data(ssl, keys)) {
        SSL_free(ssl);
        return NULL;
    }
    if (accepting) {
        SSL_set_accept_state(ssl);
    } else {
        SSL_set_connect_state(ssl);
        /* No authority is trusted, so a server that shows a certificate in place of the key is refused. */
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    }
    return ssl;
}
