/* A TLS lane's records, held against libssl's own. The test carries the bytes between the two, and may change them. */
#include "link/core/lane.h"
#include "link/core/net.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { PATIENCE_US = 30000000, TRAILER_SIZE = 17 };

static struct lane *lane;
static SSL *peer;
static int wire; /* the peer's end of the socket */
static uint8_t text[3 * TLS_MOST_TEXT], sealed[4 * TLS_MOST_TEXT], got[sizeof text];

static void *shake_hands(void *unused)
{
    (void)unused;
    return SSL_do_handshake(peer) == 1 ? peer : NULL;
}

static int connect_as(bool accepting)
{
    static const struct key lab = {.tenant = "lab", .secret = {1, 2, 3}};
    struct tls_keys keys = {.keys = &lab, .count = 1};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    lane = tls_lane_create(socket_lane_create(ends[0]), &lab, accepting);
    peer = tls_create(&keys, !accepting);
    SSL_set_fd(peer, wire = ends[1]);
    pthread_t thread;
    void *done;
    pthread_create(&thread, NULL, shake_hands, NULL);
    assert_int_equal(tls_lane_handshake(lane, deadline_in(PATIENCE_US)), 0);
    pthread_join(thread, &done);
    SSL_set0_wbio(peer, BIO_new(BIO_s_mem()));
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (uint8_t)(i * 2654435761U >> 13);
    return !done;
}

static int as_client(void **state)
{
    (void)state;
    return connect_as(false);
}

static int as_worker(void **state)
{
    (void)state;
    return connect_as(true);
}

static int disconnect(void **state)
{
    (void)state;
    lane_destroy(lane);
    SSL_free(peer);
    return close(wire);
}

/* Returns the size of all that the peer has to say, which is now in `sealed`. */
static size_t peer_seals(size_t size)
{
    assert_true(size == 0 || SSL_write(peer, text, (int)size) == (int)size);
    return BIO_read(SSL_get_wbio(peer), sealed, sizeof sealed);
}

static void carry(const void *bytes, size_t size)
{
    assert_int_equal(write(wire, bytes, size), size);
}

static void lane_reads(size_t size)
{
    memset(got, 0, size);
    assert_int_equal(lane_receive_all(lane, got, size), 0);
    assert_memory_equal(got, text, size);
}

static void peer_reads(size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece)
        assert_true(SSL_read_ex(peer, got + done, size - done, &piece));
    assert_memory_equal(got, text, size);
}

static void each_reads_the_other(void **state)
{
    (void)state;
    static const size_t sizes[] = {1,          2, 15, 16, 17, 1000, TLS_MOST_TEXT - 1, TLS_MOST_TEXT, TLS_MOST_TEXT + 1,
                                   sizeof text};
    for (const size_t *size = sizes; size < sizes + sizeof sizes / sizeof *sizes; size++) {
        size_t first = *size / 3;
        struct iovec parts[] = {{text, first}, {NULL, 0}, {text + first, *size - first}, {NULL, 0}};
        assert_int_equal(lane_send(lane, parts, 4), 0);
        peer_reads(*size);
        carry(sealed, peer_seals(*size));
        lane_reads(*size);
    }
}

static void a_record_may_come_byte_by_byte(void **state)
{
    (void)state;
    size_t size = peer_seals(10);
    for (size_t i = 0; i < size; i++) {
        assert_int_equal(lane_receive(lane, got, sizeof got), 0);
        assert_false(lane_wait(lane, 0));
        carry(sealed + i, 1);
    }
    lane_reads(10);
}

static void padding_is_dropped(void **state)
{
    (void)state;
    SSL_set_block_padding(peer, 512);
    text[9] = 0;
    carry(sealed, peer_seals(10));
    lane_reads(10);
    carry(sealed, peer_seals(10));
    assert_int_equal(lane_receive(lane, got, sizeof got), 10);
}

static void the_peer_may_change_its_key(void **state)
{
    (void)state;
    for (size_t size = 1; size < 10; size += 4) {
        assert_true(SSL_key_update(peer, SSL_KEY_UPDATE_NOT_REQUESTED));
        carry(sealed, peer_seals(size));
        lane_reads(size);
    }
}

static void count_update(int writing, int version, int type, const void *bytes, size_t size, SSL *ssl, void *count)
{
    (void)writing, (void)version, (void)size, (void)ssl;
    *(int *)count += type == SSL3_RT_HANDSHAKE && *(const uint8_t *)bytes == SSL3_MT_KEY_UPDATE;
}

static void the_lane_changes_its_key_in_time(void **state)
{
    (void)state;
    int updates = 0;
    SSL_set_msg_callback(peer, count_update);
    SSL_set_msg_callback_arg(peer, &updates);
    SSL_set_read_ahead(peer, true);
    for (unsigned sent = 0; sent < TLS_RECORDS_PER_KEY + 2; sent++) {
        assert_int_equal(lane_send_bytes(lane, text, 2), 0);
        peer_reads(2);
    }
    assert_int_equal(updates, 1);
}

static void a_record_hides_its_text(void **state)
{
    (void)state;
    assert_int_equal(lane_send(lane, (struct iovec[]){{"attack ", 7}, {"at dawn", 7}}, 2), 0);
    ssize_t size = read(wire, sealed, sizeof sealed);
    assert_int_equal(size, TLS_HEADER_SIZE + 14 + TRAILER_SIZE);
    assert_null(memmem(sealed, size, "dawn", 4));
}

static void expect_refusal(void)
{
    memset(got, 0, sizeof got);
    assert_int_equal(lane_receive_all(lane, got, sizeof got), -EBADMSG);
    assert_int_equal(lane_send_bytes(lane, text, 1), -EBADMSG);
}

static void any_changed_byte_is_refused_and_leaves_no_text(void **state)
{
    static const uint8_t nothing[20];
    for (size_t at = 0; at < TLS_HEADER_SIZE + sizeof nothing + TRAILER_SIZE; at++) {
        size_t size = peer_seals(sizeof nothing);
        sealed[at] ^= 1;
        carry(sealed, size + 256); /* a changed length may ask for more */
        expect_refusal();
        assert_memory_equal(got, nothing, sizeof nothing);
        disconnect(state);
        as_client(state);
    }
}

static void a_repeated_record_is_refused(void **state)
{
    (void)state;
    size_t size = peer_seals(10);
    carry(sealed, size);
    lane_reads(10);
    carry(sealed, size);
    expect_refusal();
}

static void a_missing_record_is_noticed(void **state)
{
    (void)state;
    peer_seals(10);
    carry(sealed, peer_seals(10));
    expect_refusal();
}

static void a_record_of_its_own_is_refused(void **state)
{
    (void)state;
    assert_int_equal(lane_send_bytes(lane, text, 10), 0);
    carry(sealed, read(wire, sealed, sizeof sealed));
    expect_refusal();
}

static void an_alert_is_no_data(void **state)
{
    (void)state;
    SSL_shutdown(peer);
    carry(sealed, peer_seals(0));
    expect_refusal();
}

static void an_impossible_length_is_refused_at_once(void **state)
{
    carry((uint8_t[]){TLS_DATA, 3, 3, 0x40, TRAILER_SIZE + 1}, TLS_HEADER_SIZE);
    expect_refusal();
    disconnect(state);
    as_client(state);
    carry((uint8_t[]){TLS_DATA, 3, 3, 0, TRAILER_SIZE - 1}, TLS_HEADER_SIZE);
    expect_refusal();
}

#define AS(end, test) ((struct CMUnitTest){#test " (" #end ")", test, as_##end, disconnect, NULL})

int main(void)
{
    const struct CMUnitTest tests[] = {
        AS(client, each_reads_the_other),
        AS(worker, each_reads_the_other),
        AS(client, a_record_may_come_byte_by_byte),
        AS(client, padding_is_dropped),
        AS(worker, the_peer_may_change_its_key),
        AS(client, the_lane_changes_its_key_in_time),
        AS(client, a_record_hides_its_text),
        AS(client, any_changed_byte_is_refused_and_leaves_no_text),
        AS(worker, a_repeated_record_is_refused),
        AS(worker, a_missing_record_is_noticed),
        AS(worker, a_record_of_its_own_is_refused),
        AS(client, an_alert_is_no_data),
        AS(client, an_impossible_length_is_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
