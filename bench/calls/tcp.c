/* The baseline: raw TCP on loopback. Prints, as JSON, the seconds of a round trip with both ends blocking and with
 * both polling, and of moving MIB mebibytes over 8 connections, or fewer. Usage: tcp MIB [CONNECTIONS] */
#include <pthread.h>
#include <string.h>

#include "loopback.h"

enum { ROUND_TRIPS = 2000, CONNECTIONS = 8, TRANSFERS = 5 };

struct end {
    int fd;
    int flags;
    char *bytes;
    size_t size;
};

static void connect_pair(struct end *near, struct end *far)
{
    int port, listener = loopback_listen(&port);
    near->fd = loopback_connect(port);
    far->fd = accept(listener, NULL, NULL);
    close(listener);
}

static void *send_bytes(void *argument)
{
    const struct end *end = argument;
    REQUIRE(loopback_send(end->fd, end->bytes, end->size));
    return NULL;
}

static void *receive_bytes(void *argument)
{
    const struct end *end = argument;
    for (size_t done = 0; done < end->size;) {
        ssize_t got = recv(end->fd, end->bytes + done, end->size - done, end->flags);
        REQUIRE(got > 0 || (got < 0 && end->flags == MSG_DONTWAIT));
        done += got > 0 ? (size_t)got : 0;
    }
    return NULL;
}

static void *echo(void *end)
{
    for (int i = 0; i < ROUND_TRIPS; i++) {
        receive_bytes(end);
        send_bytes(end);
    }
    return NULL;
}

static double round_trip(int flags)
{
    char question[64] = "", answer[64];
    struct end near = {-1, flags, question, sizeof question}, far = {-1, flags, answer, sizeof answer};
    connect_pair(&near, &far);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, echo, &far));
    double times[ROUND_TRIPS];
    for (int i = 0; i < ROUND_TRIPS; i++) {
        double start = now();
        send_bytes(&near);
        receive_bytes(&near);
        times[i] = now() - start;
    }
    OK(pthread_join(thread, NULL));
    return median(times, ROUND_TRIPS);
}

static double transfer(size_t size, size_t count)
{
    size_t share = size / count;
    char *memory = malloc(2 * size);
    REQUIRE(memory != NULL);
    memset(memory, 1, 2 * size);
    struct end ends[2 * CONNECTIONS];
    for (size_t i = 0; i < 2 * count; i++)
        ends[i] = (struct end){.bytes = memory + i * share, .size = share};
    for (size_t i = 0; i < count; i++)
        connect_pair(&ends[2 * i], &ends[2 * i + 1]);
    double times[TRANSFERS];
    for (int round = 0; round < TRANSFERS; round++) {
        pthread_t threads[2 * CONNECTIONS];
        double start = now();
        for (size_t i = 0; i < 2 * count; i++)
            OK(pthread_create(&threads[i], NULL, i % 2 ? receive_bytes : send_bytes, &ends[i]));
        for (size_t i = 0; i < 2 * count; i++)
            OK(pthread_join(threads[i], NULL));
        times[round] = now() - start;
    }
    free(memory);
    return median(times, TRANSFERS);
}

int main(int argc, char **argv)
{
    size_t size = argc > 1 ? strtoul(argv[1], NULL, 10) << 20 : 0;
    size_t count = argc > 2 ? strtoul(argv[2], NULL, 10) : CONNECTIONS;
    REQUIRE(size > 0 && count > 0 && count <= CONNECTIONS);
    printf("{\"blocking\": %g, ", round_trip(0));
    printf("\"polling\": %g, ", round_trip(MSG_DONTWAIT));
    printf("\"transfer\": %g}\n", transfer(size, count));
    return 0;
}
