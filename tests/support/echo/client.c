/* A client of the echo worker. Prints "ready" and the transport once its first lane is open, and then:
 *   lanes N    streams bytes both ways at once on N lanes, each opened by a thread of its own
 *   ping       makes a round trip for each line of input; "nvml" does the same in that role
 *   fork       leaves a child behind that has abandoned the link, and prints its id
 *   receive, wait, spin, send    stays in that call until the lane is lost */
#include "error_name.h"
#include "link/link.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STREAM_SIZE = 3000001, MOST_LANES = 16 };

static struct link *the_link;

struct stream {
    unsigned index;
    struct lane *lane;
    pthread_t thread;
    bool intact;
    unsigned char sent[STREAM_SIZE], received[STREAM_SIZE];
};

static void *send_stream(void *context)
{
    struct stream *stream = context;
    lane_send(stream->lane, &(struct iovec){stream->sent, STREAM_SIZE}, 1);
    return NULL;
}

static void *check_stream(void *context)
{
    struct stream *stream = context;
    for (unsigned i = 0; i < STREAM_SIZE; i++)
        stream->sent[i] = (unsigned char)((i + stream->index) * 2654435761U >> 24);
    pthread_t sender;
    if (link_open_lane(the_link, stream->index, &stream->lane) < 0 ||
        pthread_create(&sender, NULL, send_stream, stream))
        return NULL;
    stream->intact = lane_receive_all(stream->lane, stream->received, STREAM_SIZE) == 0 &&
                     memcmp(stream->sent, stream->received, STREAM_SIZE) == 0;
    pthread_join(sender, NULL);
    return NULL;
}

static bool check_streams(unsigned count)
{
    static struct stream streams[MOST_LANES];
    for (unsigned i = 0; i < count; i++) {
        streams[i].index = i + 1;
        pthread_create(&streams[i].thread, NULL, check_stream, &streams[i]);
    }
    bool intact = true;
    for (unsigned i = 0; i < count; i++) {
        pthread_join(streams[i].thread, NULL);
        intact = intact && streams[i].intact;
    }
    return intact;
}

static bool ping(struct lane *lane, const char *line)
{
    char back[300] = "";
    return lane_send(lane, &(struct iovec){(void *)line, strlen(line)}, 1) == 0 &&
           lane_receive_all(lane, back, strlen(line)) == 0 && printf("echo %s", back) > 0;
}

static bool stay_in(const char *call, struct lane *lane)
{
    static char block[1 << 20];
    for (ssize_t status = 0; status >= 0;) {
        if (strcmp(call, "send") == 0)
            status = lane_send(lane, &(struct iovec){block, sizeof block}, 1);
        else if (strcmp(call, "receive") == 0)
            status = lane_receive_all(lane, block, 1);
        else if (strcmp(call, "spin") == 0 || lane_wait(lane, -1))
            status = lane_receive(lane, block, 1);
    }
    return puts("lost") > 0;
}

static bool act(char **words, struct lane *lane)
{
    if (strcmp(words[0], "lanes") == 0)
        return check_streams((unsigned)strtoul(words[1], NULL, 10) % MOST_LANES);
    if (strcmp(words[0], "fork") == 0) {
        int abandoned[2];
        pid_t child = pipe(abandoned) == 0 ? fork() : -1;
        if (child == 0) {
            link_abandon(the_link);
            close(abandoned[1]);
            sleep(60);
            _exit(0);
        }
        close(abandoned[1]);
        return child > 0 && read(abandoned[0], &(char){0}, 1) == 0 && printf("child %d\n", child) > 0 &&
               ping(lane, "still here\n");
    }
    if (strcmp(words[0], "ping") != 0 && strcmp(words[0], "nvml") != 0)
        return stay_in(words[0], lane);
    for (char line[256]; fgets(line, sizeof line, stdin);)
        if (!ping(lane, line))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    int status =
        argc < 2 ? -EINVAL : link_connect(strcmp(argv[1], "nvml") ? LINK_ROLE_CUDA : LINK_ROLE_NVML, &the_link);
    struct lane *lane = NULL;
    if (status == 0)
        status = link_open_lane(the_link, 0, &lane);
    if (status == 0)
        printf("ready %s\n", link_transport_name(the_link));
    else
        printf("%s\n", error_name(-status));
    bool good = status == 0 && act(argv + 1, lane);
    link_destroy(the_link);
    return !good;
}
