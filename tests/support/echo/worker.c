/* Stands in for a worker: says how it was started, and sends back whatever comes on each lane.
 * ECHO_WORKER=stuck makes it outlive its client, =deaf makes it never read, and =crash makes it end at once.
 * With =curious it takes each line for something to try, and says on standard error how that went. */
#include "account/listener.h"
#include "base/os/mmap_base.h"
#include "error_name.h"
#include "link/link.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static _Atomic(struct lane *) command_lane;

static bool is(const char *manner)
{
    return getenv("ECHO_WORKER") && strcmp(getenv("ECHO_WORKER"), manner) == 0;
}

static long attempt(const char *verb, const char *object)
{
    pid_t pid = (pid_t)strtol(object, NULL, 10);
    if (strcmp(verb, "read") == 0)
        return open(object, O_RDONLY);
    if (strcmp(verb, "write") == 0)
        return open(object, O_WRONLY | O_CREAT, 0600);
    if (strcmp(verb, "chmod") == 0)
        return chmod(object, 0644);
    if (strcmp(verb, "signal") == 0)
        return kill(pid, SIGWINCH);
    if (strcmp(verb, "trace") == 0)
        return ptrace(PTRACE_SEIZE, pid, NULL, NULL);
    return socket(AF_INET, SOCK_DGRAM, 0);
}

static void try_line(const char *line)
{
    char verb[16], object[200];
    if (sscanf(line, "%15s %199s", verb, object) == 2)
        fprintf(stderr, "%s %s: %s\n", verb, object, attempt(verb, object) < 0 ? error_name(errno) : "done");
}

static void *echo(void *lane)
{
    char buffer[100000];
    ssize_t size;
    while (lane_wait(lane, -1) && (size = lane_receive(lane, buffer, sizeof buffer - 1)) >= 0) {
        buffer[size] = '\0';
        if (is("curious"))
            try_line(buffer);
        if (lane_send(lane, &(struct iovec){buffer, (size_t)size}, 1) < 0)
            break;
    }
    if (lane == command_lane && !is("stuck"))
        _exit(0);
    return NULL;
}

int main(int argc, char **argv)
{
    mmap_base_restore_limits();
    struct link_grant grant;
    struct link_listener *listener;
    if (is("crash") || account_open_listener(LINK_CONTROL_FD, &grant, &listener) < 0)
        return is("crash");
    fprintf(stderr, "%s %d: driver=%s warm=%d tenant=%s cache=%s\n", basename(argv[0]), getpid(), argv[1],
            argc > 2 && strcmp(argv[2], "--warm") == 0, grant.tenant, grant.cache_folder);
    unsigned index;
    struct lane *lane;
    while (link_listener_accept(listener, &index, &lane) == 0) {
        if (index == 0)
            command_lane = lane;
        pthread_t thread;
        if (!is("deaf") && pthread_create(&thread, NULL, echo, lane) != 0)
            _exit(1);
    }
    while (is("stuck"))
        pause();
    _exit(0);
}
