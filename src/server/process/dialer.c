#include "server/process/dialer.h"

#include "base/pace.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_AT_ONCE = 256 };

struct dialer {
    struct direct_request request;
    struct key key;
    int channel;
};

static atomic_int running;

static void destroy(struct dialer *dialer)
{
    explicit_bzero(dialer, sizeof *dialer);
    free(dialer);
    running--;
}

static void *dialer_main(void *argument)
{
    struct dialer *dialer = argument;
    direct_dial(&dialer->request, &dialer->key, dialer->channel);
    close(dialer->channel);
    destroy(dialer);
    return NULL;
}

/* Returns null once the thread has the channel, and otherwise why not. */
static const char *start_thread(const struct direct_request *request, const struct key *key, int channel)
{
    struct dialer *dialer = running < MOST_AT_ONCE ? malloc(sizeof *dialer) : NULL;
    if (!dialer)
        return "it is making too many connections";
    *dialer = (struct dialer){*request, *key, channel};
    running++;
    if (pace_start_thread("dialer", dialer_main, dialer) == 0)
        return NULL;
    destroy(dialer);
    return "it cannot start a thread";
}

/* A pod has only its lease's key, with which it cannot name an address for a move either. */
void dialer_start(const struct direct_request *request, const struct key *key, const struct lease *lease,
                  int control_fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    int status = net_send_descriptor(control_fd, &(char){PROTOCOL_DIALING}, 1, ends[1]);
    close(ends[1]);
    const char *problem = status < 0                      ? "its worker has gone"
                          : *lease->request.owner.cluster ? "it makes no connections for a pod"
                                                          : start_thread(request, key, ends[0]);
    if (problem) {
        direct_refuse(ends[0], problem);
        close(ends[0]);
    }
}
