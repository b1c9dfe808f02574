/* The lane that encrypts another, its carrier. libssl does the handshake and is then freed; record.c does the rest.
 * Many records go to and from the carrier in one call. */
#include "link/core/lane.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

struct tls_lane {
    struct lane lane;
    struct lane *carrier;
    atomic_int error;
    atomic_bool holding; /* a receive has something to report without reading from the carrier */

    /* Until the handshake is done. */
    SSL *ssl;
    struct key key;
    struct tls_keys keys;
    struct tls_secret traffic[2];

    struct tls_flow out, in; /* only the sending thread uses `out`, and only the receiving thread `in` */
};

static int fail(struct tls_lane *self, int error)
{
    atomic_compare_exchange_strong(&self->error, &(int){0}, error);
    lane_shutdown(self->carrier);
    return self->error;
}

static int flush(struct tls_lane *self)
{
    int status = self->out.end ? lane_send_bytes(self->carrier, self->out.bytes, self->out.end) : 0;
    self->out.end = 0;
    return status;
}

/* Seals the next `size` bytes, which start `*done` into `**part`, and moves both on. */
static bool seal(struct tls_flow *out, const struct iovec **part, size_t *done, size_t size)
{
    bool sealed = tls_seal_begin(out, size);
    for (size_t piece; sealed && size > 0; size -= piece, *done += piece) {
        for (; *done == (*part)->iov_len; ++*part)
            *done = 0;
        piece = MIN(size, (*part)->iov_len - *done);
        sealed = tls_seal_add(out, (const char *)(*part)->iov_base + *done, piece);
    }
    return sealed && tls_seal_end(out, TLS_DATA);
}

static int tls_send(struct lane *lane, const struct iovec *parts, int count)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    size_t left = 0, done = 0;
    for (int i = 0; i < count; i++)
        left += parts[i].iov_len;
    int status = self->error;
    while (status == 0 && left > 0) {
        size_t size = MIN(left, TLS_MOST_TEXT);
        if (!seal(&self->out, &parts, &done, size))
            return fail(self, -EPROTO);
        left -= size;
        if (left == 0 || sizeof self->out.bytes - self->out.end < MIN(left, TLS_MOST_TEXT) + TLS_MARGIN)
            status = flush(self);
    }
    return status;
}

static ssize_t tls_receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    struct tls_flow *in = &self->in;
    size_t done = 0;
    for (bool asked = false; !self->error;) {
        ssize_t got;
        if (done < capacity && self->holding) {
            if ((got = tls_open(in, (char *)buffer + done, capacity - done)) < 0)
                return fail(self, (int)got);
            done += (size_t)got;
        } else if (done >= least && (done > 0 || asked)) {
            return (ssize_t)done;
        } else {
            size_t room = tls_make_room(in);
            if ((got = self->carrier->methods->receive(self->carrier, in->bytes + in->end, least > 0, room)) <= 0)
                return got;
            in->end += (size_t)got;
            asked = true;
        }
        atomic_store_explicit(&self->holding, tls_can_open(in), memory_order_relaxed);
    }
    return self->error;
}

static bool tls_wait(struct lane *lane, int64_t timeout_us)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    return self->holding || lane_wait(self->carrier, timeout_us);
}

static void tls_shutdown(struct lane *lane)
{
    fail((struct tls_lane *)lane, -ESHUTDOWN);
}

static void tls_abandon(struct lane *lane)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    self->error = -ESHUTDOWN;
    lane_abandon(self->carrier);
}

struct lane **tls_lane_carrier(struct lane *lane)
{
    return &((struct tls_lane *)lane)->carrier;
}

static void free_handshake(struct tls_lane *self)
{
    SSL_free(self->ssl);
    self->ssl = NULL;
    explicit_bzero(&self->key, sizeof self->key);
    explicit_bzero(self->traffic, sizeof self->traffic);
}

struct lane *tls_lane_unwrap(struct lane *lane)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    struct lane *carrier = self->carrier;
    free_handshake(self);
    tls_flow_fini(&self->out);
    tls_flow_fini(&self->in);
    munmap(self, sizeof *self);
    return carrier;
}

static void tls_destroy(struct lane *lane)
{
    lane_destroy(tls_lane_unwrap(lane));
}

struct lane *tls_lane_create(struct lane *carrier, const struct key *key, bool accepting)
{
    static const struct lane_methods methods = {tls_send,     tls_receive, tls_wait,
                                                tls_shutdown, tls_abandon, tls_destroy};
    /* A control session uses little of the buffers. Unlike calloc, mmap never touches the rest. */
    struct tls_lane *self =
        carrier ? mmap(NULL, sizeof *self, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (self == MAP_FAILED) {
        lane_destroy(carrier);
        return NULL;
    }
    self->lane.methods = &methods;
    self->carrier = carrier;
    self->key = *key;
    self->keys = (struct tls_keys){.keys = &self->key, .count = 1, .traffic = self->traffic};
    self->ssl = tls_create(&self->keys, accepting);
    if (self->ssl)
        SSL_set_bio(self->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (self->ssl && SSL_get_rbio(self->ssl) && SSL_get_wbio(self->ssl))
        return &self->lane;
    tls_destroy(&self->lane);
    return NULL;
}

/* Returns 1 when the handshake is done and 0 when it needs bytes. */
static int advance_handshake(struct tls_lane *self)
{
    ERR_clear_error();
    int result = SSL_do_handshake(self->ssl);
    bool going = result == 1 ? SSL_session_reused(self->ssl) : SSL_get_error(self->ssl, result) == SSL_ERROR_WANT_READ;
    ERR_clear_error();
    BIO_read_ex(SSL_get_wbio(self->ssl), self->out.bytes, sizeof self->out.bytes, &self->out.end);
    int status = flush(self);
    if (!going)
        return -EKEYREJECTED;
    return status < 0 ? status : result == 1;
}

int tls_lane_begin(struct lane *lane)
{
    return advance_handshake((struct tls_lane *)lane);
}

int tls_lane_handshake(struct lane *lane, int64_t deadline)
{
    struct tls_lane *self = (struct tls_lane *)lane;
    int status;
    /* libssl gets a header and its body in turn, so that it refuses a bad header at once. */
    for (size_t body = 0; (status = advance_handshake(self)) == 0;) {
        size_t size = body ? body : TLS_HEADER_SIZE;
        if ((status = lane_receive_by(self->carrier, self->in.bytes, size, deadline)) < 0)
            return status;
        if (BIO_write(SSL_get_rbio(self->ssl), self->in.bytes, (int)size) <= 0)
            return -ENOMEM;
        body = body ? 0 : tls_record_size(self->in.bytes);
    }
    if (status < 0)
        return status;
    int end = SSL_is_server(self->ssl);
    const struct tls_secret *own = &self->traffic[end], *other = &self->traffic[!end];
    bool ready = own->known && other->known && tls_flow_init(&self->out, own->bytes, true) &&
                 tls_flow_init(&self->in, other->bytes, false);
    free_handshake(self);
    return ready ? 0 : -ENOMEM;
}

int tls_lane_secure(int fd, const uint8_t secret[PROTOCOL_SECRET_SIZE], bool accepting, int64_t deadline,
                    struct lane **out)
{
    struct key key = {.tenant = PROTOCOL_LANE_IDENTITY};
    memcpy(key.secret, secret, sizeof key.secret);
    struct lane *lane = tls_lane_create(socket_lane_create(fd), &key, accepting);
    int status = lane ? tls_lane_handshake(lane, deadline) : -ENOMEM;
    explicit_bzero(&key, sizeof key);
    if (status < 0)
        lane_destroy(lane);
    else
        *out = lane;
    return status;
}
