/* Every kind of lane keeps the same promises. Given the address of a RoCE port, this tests the RDMA lanes alone. */
#include "link/core/lane.h"
#include "link/core/net.h"
#include "link/rdma/lane.h"
#include "link/shm/lane.h"
#include "link/tcp/group.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { PATIENCE_US = 30000000, STREAM_SIZE = 5000011 };

struct pair {
    struct lane *client, *worker;
};

static int make_plain(void **state)
{
    static struct pair pair;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pair = (struct pair){socket_lane_create(ends[0]), socket_lane_create(ends[1])};
    *state = &pair;
    return 0;
}

static void *shake_hands(void *lane)
{
    return tls_lane_handshake(lane, deadline_in(PATIENCE_US)) == 0 ? lane : NULL;
}

/* Returns the client's verdict. */
static int encrypt_pair(struct pair *pair, const struct key *client_key, const struct key *worker_key)
{
    pair->client = tls_lane_create(pair->client, client_key, false);
    pair->worker = tls_lane_create(pair->worker, worker_key, true);
    pthread_t thread;
    pthread_create(&thread, NULL, shake_hands, pair->worker);
    int status = tls_lane_handshake(pair->client, deadline_in(PATIENCE_US));
    void *accepted;
    pthread_join(thread, &accepted);
    assert_int_equal(accepted != NULL, status == 0);
    return status;
}

static const struct key lab = {.tenant = "lab", .secret = {1, 2, 3}};

static int make_tls(void **state)
{
    make_plain(state);
    return encrypt_pair(*state, &lab, &lab);
}

static int make_shm(void **state)
{
    make_plain(state);
    struct pair *pair = *state;
    return shm_lane_offer(pair->worker, &pair->worker) ||
           shm_lane_join(pair->client, deadline_in(PATIENCE_US), &pair->client);
}

static struct net_name roce_name;

static void *upgrade(void *lane)
{
    return rdma_lane_upgrade(lane, deadline_in(PATIENCE_US)) == 0 ? lane : NULL;
}

static void connect_at(const struct net_name *name, int ends[2])
{
    struct addrinfo *found;
    assert_int_equal(net_resolve(name, &found), 0);
    int listener = socket(found->ai_family, SOCK_STREAM, 0);
    struct net_address address = {.size = sizeof address.storage};
    assert_int_equal(bind(listener, found->ai_addr, found->ai_addrlen) || listen(listener, 1) ||
                         getsockname(listener, (struct sockaddr *)&address.storage, &address.size),
                     0);
    freeaddrinfo(found);
    ends[0] = net_connect(&address, deadline_in(PATIENCE_US));
    ends[1] = accept(listener, NULL, NULL);
    net_tune(ends[1]);
    close(listener);
}

static int make_rdma_tls(void **state)
{
    static struct pair pair;
    int ends[2];
    connect_at(&roce_name, ends);
    pair.client = socket_lane_create(ends[0]);
    pair.worker = socket_lane_create(ends[1]);
    *state = &pair;
    assert_int_equal(encrypt_pair(&pair, &lab, &lab), 0);
    pthread_t thread;
    pthread_create(&thread, NULL, upgrade, pair.worker);
    assert_non_null(upgrade(pair.client));
    void *upgraded;
    pthread_join(thread, &upgraded);
    return !upgraded;
}

static int make_rdma(void **state)
{
    int status = make_rdma_tls(state);
    struct pair *pair = *state;
    pair->client = tls_lane_unwrap(pair->client);
    pair->worker = tls_lane_unwrap(pair->worker);
    return status;
}

static int destroy_pair(void **state)
{
    struct pair *pair = *state;
    lane_destroy(pair->client);
    lane_destroy(pair->worker);
    return 0;
}

static unsigned char byte_at(size_t position)
{
    return (unsigned char)(position * 2654435761U >> 13);
}

/* Sizes on both sides of a record, a step and a ring. */
static size_t next_size(unsigned *seed, size_t left)
{
    static const size_t sizes[] = {0, 1, 7, 100, 4096, 16383, 16384, 16385, 65536, 70001, 300000, 1100000};
    size_t size = sizes[(size_t)rand_r(seed) % (sizeof sizes / sizeof *sizes)];
    return size < left ? size : left;
}

static void *send_stream(void *lane)
{
    unsigned char *bytes = malloc(STREAM_SIZE);
    for (size_t i = 0; i < STREAM_SIZE; i++)
        bytes[i] = byte_at(i);
    unsigned seed = 1;
    int status = 0;
    for (size_t done = 0; done < STREAM_SIZE && status == 0;) {
        struct iovec parts[5];
        int count = rand_r(&seed) % 6;
        for (int i = 0; i < count; i++) {
            parts[i] = (struct iovec){bytes + done, next_size(&seed, STREAM_SIZE - done)};
            done += parts[i].iov_len;
        }
        status = lane_send(lane, parts, count);
    }
    free(bytes);
    return status == 0 ? lane : NULL;
}

static void *receive_stream(void *lane)
{
    unsigned char *bytes = malloc(STREAM_SIZE);
    unsigned seed = 2;
    size_t done = 0;
    for (ssize_t got = 0; done < STREAM_SIZE && got >= 0; done += got > 0 ? (size_t)got : 0) {
        size_t size = next_size(&seed, STREAM_SIZE - done);
        if (rand_r(&seed) % 2)
            got = lane_receive_all(lane, bytes + done, size) < 0 ? -1 : (ssize_t)size;
        else
            got = lane_wait(lane, PATIENCE_US) ? lane_receive(lane, bytes + done, size) : -1;
    }
    size_t right = 0;
    while (right < done && bytes[right] == byte_at(right))
        right++;
    free(bytes);
    return right == STREAM_SIZE ? lane : NULL;
}

static void join_all(const pthread_t *threads, int count)
{
    for (int i = 0; i < count; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

static void streams_cross_intact(void **state)
{
    struct pair *pair = *state;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, i < 2 ? send_stream : receive_stream, i % 2 ? pair->client : pair->worker);
    join_all(threads, 4);
}

static void held_bytes_end_a_wait(void **state)
{
    struct pair *pair = *state;
    char text[8] = "";
    assert_int_equal(lane_receive(pair->worker, text, sizeof text), 0);
    assert_false(lane_wait(pair->worker, 0));
    assert_false(lane_wait(pair->worker, 2000));
    assert_int_equal(lane_send_bytes(pair->client, "abc", 3), 0);
    assert_int_equal(lane_send_bytes(pair->client, "d", 1), 0);
    for (int i = 0; i < 4; i++) {
        assert_true(lane_wait(pair->worker, PATIENCE_US));
        assert_int_equal(lane_receive(pair->worker, text + i, 1), 1);
    }
    assert_string_equal(text, "abcd");
    assert_false(lane_wait(pair->worker, 0));
}

static void last_words_arrive_before_the_loss(void **state)
{
    struct pair *pair = *state;
    assert_int_equal(lane_send_bytes(pair->client, "bye", 3), 0);
    lane_destroy(pair->client);
    pair->client = NULL;
    char text[8];
    assert_int_equal(lane_receive(pair->worker, text, sizeof text), 3);
    assert_true(lane_wait(pair->worker, -1));
    assert_true(lane_receive(pair->worker, text, sizeof text) < 0);
    assert_true(lane_send_bytes(pair->worker, "x", 1) < 0);
}

static void *block_in_send(void *lane)
{
    return send_stream(lane) ? NULL : lane;
}

static void *block_in_receive(void *lane)
{
    return lane_receive_all(lane, &(char){0}, 1) < 0 ? lane : NULL;
}

static void *block_in_wait(void *lane)
{
    return lane_wait(lane, -1) ? lane : NULL;
}

static void shutdown_releases_every_caller(void **state)
{
    struct pair *pair = *state;
    void *(*const callers[])(void *) = {block_in_send, block_in_receive, block_in_wait, block_in_wait};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, callers[i], pair->client);
    usleep(50000);
    lane_shutdown(pair->client);
    join_all(threads, 4);
    assert_null(receive_stream(pair->worker));
    assert_true(lane_send_bytes(pair->worker, "x", 1) < 0);
}

static void a_blocked_sender_does_not_hold_up_the_receiver(void **state)
{
    struct pair *pair = *state;
    pthread_t sender;
    pthread_create(&sender, NULL, send_stream, pair->client);
    usleep(1200000); /* past the time after which a blocked call looks around */
    char text[3] = "";
    assert_int_equal(lane_send_bytes(pair->worker, "hi", 2), 0);
    assert_int_equal(lane_receive_all(pair->client, text, 2), 0);
    assert_string_equal(text, "hi");
    assert_non_null(receive_stream(pair->worker));
    join_all(&sender, 1);
}

enum { MESSAGES = 3000 };

static void *send_messages(void *lane)
{
    for (unsigned number = 0; number < MESSAGES; number++)
        if (lane_send_bytes(lane, &number, sizeof number) < 0)
            return NULL;
    return lane;
}

static void small_messages_wait_for_a_late_reader(void **state)
{
    struct pair *pair = *state;
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, send_messages, pair->client);
    pthread_create(&threads[1], NULL, send_messages, pair->worker);
    usleep(100000);
    for (unsigned i = 0; i < 2 * MESSAGES; i++) {
        unsigned number;
        assert_int_equal(lane_receive_all(i < MESSAGES ? pair->worker : pair->client, &number, sizeof number), 0);
        assert_int_equal(number, i % MESSAGES);
    }
    join_all(threads, 2);
}

static void other_keys_are_rejected(void **state)
{
    static const struct key others[] = {{.tenant = "lab", .secret = {9}}, {.tenant = "la", .secret = {1, 2, 3}}};
    for (int i = 0; i < 2; i++) {
        make_plain(state);
        assert_int_equal(encrypt_pair(*state, &others[i], &lab), -EKEYREJECTED);
        destroy_pair(state);
    }
}

/* ---- Lanes that resume */

static struct {
    struct tcp_group *groups[2];
    pthread_t monitor;
    atomic_bool cutting;
    atomic_uint cuts;
} both;

static void connect_pair(int ends[2])
{
    struct net_name loopback;
    net_parse_name("127.0.0.1:0", &loopback);
    connect_at(&loopback, ends);
}

/* Stands in for both monitors and for the server between them. */
static void *keep_both(void *unused)
{
    for (unsigned seed = 1;;) {
        int ended = 0;
        for (int end = 0; end < 2; end++)
            ended += tcp_group_watch(both.groups[end], NULL, 0, both.cutting ? 0 : 1) < 0;
        if (ended == 2)
            return unused;
        int index = tcp_group_find_disconnected(both.groups[0]);
        if (index >= 0 && !ended) {
            int ends[2];
            uint64_t received[] = {tcp_group_disconnect(both.groups[0], index),
                                   tcp_group_disconnect(both.groups[1], index)};
            connect_pair(ends);
            for (int end = 0; end < 2; end++)
                tcp_group_reconnect(both.groups[end], index, ends[end], received[!end]);
        } else if (both.cutting) {
            usleep(rand_r(&seed) % 2000);
            tcp_group_disconnect(both.groups[rand_r(&seed) % 2], rand_r(&seed) % 4 ? 0 : PROTOCOL_ACK_CHANNEL);
            both.cuts++;
        }
    }
}

static int make_resumable(void **state)
{
    static struct pair pair;
    int ends[2];
    connect_pair(ends);
    both.cutting = false;
    both.cuts = 0;
    for (int end = 0; end < 2; end++) {
        both.groups[end] = tcp_group_create(lab.secret, end ? LINK_END_WORKER : LINK_END_CLIENT);
        assert_int_equal(tcp_group_add(both.groups[end], 0, ends[end], end ? &pair.worker : &pair.client), 0);
    }
    *state = &pair;
    return pthread_create(&both.monitor, NULL, keep_both, NULL);
}

static int make_resumable_tls(void **state)
{
    return make_resumable(state) || encrypt_pair(*state, &lab, &lab);
}

static int destroy_resumable(void **state)
{
    for (int end = 0; end < 2; end++)
        tcp_group_end(both.groups[end], -ESHUTDOWN);
    pthread_join(both.monitor, NULL);
    destroy_pair(state);
    for (int end = 0; end < 2; end++)
        tcp_group_destroy(both.groups[end]);
    return 0;
}

static void streams_cross_intact_while_cut(void **state)
{
    for (both.cutting = true; both.cuts < 100;)
        streams_cross_intact(state);
}

static void last_words_arrive_before_a_shutdown(void **state)
{
    struct pair *pair = *state;
    while (tcp_group_find_disconnected(both.groups[0]) >= 0)
        usleep(1000);
    char text[3];
    assert_int_equal(lane_send_bytes(pair->client, "bye", 3), 0);
    lane_shutdown(pair->client);
    while (tcp_group_error(both.groups[1]) == 0)
        usleep(1000);
    assert_int_equal(lane_receive_all(pair->worker, text, 3), 0);
    assert_int_equal(lane_receive_all(pair->worker, text, 1), -ECONNRESET);
}

/* Returns the worker's error once the acknowledgement channel has brought this goodbye and been closed. */
static int hear_goodbye(const uint8_t *secret, enum link_end sender)
{
    int ends[2];
    struct goodbye goodbye;
    struct tcp_group *group = tcp_group_create(lab.secret, LINK_END_WORKER);
    connect_pair(ends);
    assert_int_equal(tcp_group_reconnect(group, PROTOCOL_ACK_CHANNEL, ends[1], 0), 0);
    assert_true(goodbye_make(secret, sender, &goodbye));
    assert_int_equal(write(ends[0], &goodbye, sizeof goodbye), sizeof goodbye);
    assert_int_equal(tcp_group_watch(group, NULL, 0, -1), 0);
    close(ends[0]);
    int error = 0;
    while (!error && !tcp_group_has_no_connection(group))
        error = tcp_group_watch(group, NULL, 0, -1);
    tcp_group_destroy(group);
    return error;
}

static void only_the_peers_own_goodbye_makes_a_close_final(void **state)
{
    (void)state;
    assert_int_equal(hear_goodbye(lab.secret, LINK_END_CLIENT), -ECONNRESET);
    assert_int_equal(hear_goodbye(lab.secret, LINK_END_WORKER), 0);
    assert_int_equal(hear_goodbye((uint8_t[PROTOCOL_SECRET_SIZE]){9}, LINK_END_CLIENT), 0);
}

static void a_count_beyond_what_was_sent_is_refused(void **state)
{
    (void)state;
    int ends[2];
    struct lane *lane;
    struct tcp_group *group = tcp_group_create(lab.secret, LINK_END_CLIENT);
    connect_pair(ends);
    assert_int_equal(tcp_group_add(group, 0, ends[0], &lane), 0);
    assert_int_equal(lane_send_bytes(lane, "abc", 3), 0);
    tcp_group_disconnect(group, 0);
    assert_false(lane_wait(lane, 1000));
    assert_int_equal(tcp_group_reconnect(group, 0, ends[1], 4), -EPROTO);
    tcp_group_destroy(group);
}

#define RESUMING(test, kind) ((struct CMUnitTest){#test " (" #kind ")", test, make_##kind, destroy_resumable, NULL})
#define RESUMING_PROMISES(kind)                                                                                        \
    RESUMING(streams_cross_intact_while_cut, kind), RESUMING(held_bytes_end_a_wait, kind),                             \
        RESUMING(last_words_arrive_before_a_shutdown, kind), RESUMING(shutdown_releases_every_caller, kind),           \
        RESUMING(a_blocked_sender_does_not_hold_up_the_receiver, kind),                                                \
        RESUMING(small_messages_wait_for_a_late_reader, kind)
#define WITH(test, kind) ((struct CMUnitTest){#test " (" #kind ")", test, make_##kind, destroy_pair, NULL})
#define PROMISES(kind)                                                                                                 \
    WITH(streams_cross_intact, kind), WITH(held_bytes_end_a_wait, kind),                                               \
        WITH(last_words_arrive_before_the_loss, kind), WITH(shutdown_releases_every_caller, kind),                     \
        WITH(a_blocked_sender_does_not_hold_up_the_receiver, kind), WITH(small_messages_wait_for_a_late_reader, kind)

int main(int argc, char **argv)
{
    if (argc > 1) {
        const struct CMUnitTest tests[] = {PROMISES(rdma), PROMISES(rdma_tls)};
        return net_parse_name(argv[1], &roce_name) || cmocka_run_group_tests(tests, NULL, NULL);
    }
    const struct CMUnitTest tests[] = {
        PROMISES(plain),
        PROMISES(tls),
        PROMISES(shm),
        RESUMING_PROMISES(resumable),
        RESUMING_PROMISES(resumable_tls),
        cmocka_unit_test(a_count_beyond_what_was_sent_is_refused),
        cmocka_unit_test(only_the_peers_own_goodbye_makes_a_close_final),
        cmocka_unit_test(other_keys_are_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
