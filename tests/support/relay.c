/* Forwards TCP connections to a port on loopback and holds every byte for half of MICROSECONDS in each direction.
 * Prints the port that it listens on. Each line of input sets another delay. Usage: relay PORT MICROSECONDS
 *
 * A sleeping thread wakes tens of microseconds late, so one that has had traffic lately polls. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "loopback.h"

enum { RING_BYTES = 16 << 20, RING_PIECES = 4096, PIECE_BYTES = 256 << 10 };
static const double POLL_SECONDS = 0.002;

static _Atomic double delay;

struct direction {
    int from, to;
    atomic_int *running; /* the directions of this connection that have not ended */
    size_t received, sent;
    size_t first, last; /* the pieces that wait */
    struct piece {
        size_t size;
        double due;
    } pieces[RING_PIECES];
    char bytes[RING_BYTES];
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Returns false at the end of the stream. */
static bool take(struct direction *way)
{
    size_t at = way->received % RING_BYTES;
    size_t room = smaller(smaller(RING_BYTES - at, RING_BYTES - (way->received - way->sent)), PIECE_BYTES);
    if (room == 0 || way->last - way->first == RING_PIECES)
        return true;
    ssize_t got = recv(way->from, way->bytes + at, room, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    way->pieces[way->last++ % RING_PIECES] = (struct piece){(size_t)got, now() + delay};
    way->received += (size_t)got;
    return true;
}

static void *forward(void *argument)
{
    struct direction *way = argument;
    double active = 0;
    for (bool open = true; open || way->first != way->last;) {
        if (way->first != way->last)
            active = now();
        else if (now() > active + POLL_SECONDS)
            poll(&(struct pollfd){.fd = way->from, .events = POLLIN}, 1, -1);
        open = open && take(way);
        const struct piece *piece = &way->pieces[way->first % RING_PIECES];
        if (way->first == way->last || now() < piece->due) {
            sched_yield();
            continue;
        }
        if (!loopback_send(way->to, way->bytes + way->sent % RING_BYTES, piece->size))
            break;
        way->sent += piece->size;
        way->first++;
    }
    shutdown(way->to, SHUT_WR);
    if (--*way->running == 0) {
        close(way->from);
        close(way->to);
        free(way->running);
    }
    free(way);
    return NULL;
}

static void start(int from, int to, atomic_int *running)
{
    struct direction *way = calloc(1, sizeof *way);
    REQUIRE(way != NULL);
    way->from = from;
    way->to = to;
    way->running = running;
    pthread_t thread;
    OK(pthread_create(&thread, NULL, forward, way));
    OK(pthread_detach(thread));
}

static void set_delay(const char *microseconds)
{
    delay = strtod(microseconds, NULL) / 2e6;
}

static void *obey(void *unused)
{
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        set_delay(line);
        printf("{\"delay\": %g}\n", delay * 2e6);
    }
    return unused;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    set_delay(argv[2]);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, obey, NULL));
    int port, listener = loopback_listen(&port);
    printf("relay on 127.0.0.1:%d\n", port);
    fflush(stdout);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0;) {
        int server = loopback_connect((int)strtol(argv[1], NULL, 10));
        atomic_int *running = malloc(sizeof *running);
        REQUIRE(running != NULL);
        atomic_init(running, 2);
        start(client, server, running);
        start(server, client, running);
    }
    return 1;
}
