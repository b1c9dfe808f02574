#include "link/move.h"

#include "link/tls/tls.h"

#include <unistd.h>

enum { CONNECT_US = 5000000 };

int move_connect_peer(const struct admission *admission)
{
    int64_t deadline = deadline_in(CONNECT_US);
    int fd = net_connect(&admission->address, deadline);
    if (fd < 0)
        return fd;
    struct lane_claim claim = {.attempt = 1, .index = LANE_PEER, .transport = TRANSPORT_TCP};
    memcpy(claim.ticket, admission->reply.ticket, sizeof claim.ticket);
    claim_sign(&claim, admission->reply.secret);
    int status = admission_claim(fd, &claim, deadline, &(struct hello){0});
    if (status == 0)
        return fd;
    close(fd);
    return status;
}

int move_secure_peer(int fd, const struct move_target *target, struct lane **out)
{
    return tls_lane_secure(fd, target->reply.secret, false, deadline_in(2L * CONNECT_US), out);
}

int move_signal(struct lane *lane, unsigned type, uint64_t subject, uint64_t detail)
{
    return lane_send_bytes(lane, &(struct frame){.type = type, .subject = subject, .detail = detail},
                           sizeof(struct frame));
}
