/* One end of a reliable RDMA connection: a queue pair, its completions, and two registered rings. A write copies a
 * range of this end's `out` to the same range of the other's `in`, and brings a number with it.
 *
 * Functions return 0 or a negative errno. Callers serialise them. */
#pragma once

#include "link/rdma/port.h"

enum {
    RDMA_RING_SIZE = 256 << 10, /* ten lanes stay within the usual 8 MiB of locked memory */
    RDMA_QUEUE_DEPTH = 128,     /* of writes in progress, and of writes that the other end has not yet polled */
};

/* What the other end must know of this one. It is sent inside TLS. */
struct rdma_endpoint {
    uint8_t gid[16];
    uint64_t ring_address;
    uint32_t ring_key;
    uint32_t queue_number;
    uint32_t first_packet;
    uint16_t lid;
    uint8_t mtu;
    uint8_t link_layer;
};

struct rdma_queue {
    struct rdma_port port;
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    struct ibv_cq *completions;
    struct ibv_qp *pair;
    char *in, *out;
    struct ibv_mr *in_region, *out_region;
    struct rdma_endpoint own, peer;
};

/* `fd` is a TCP connection to the peer. Call rdma_queue_fini even if this fails. */
int rdma_queue_init(struct rdma_queue *queue, int fd);
void rdma_queue_fini(struct rdma_queue *queue);

/* Connects the queue pair to `peer`, which the caller has filled in. */
int rdma_queue_connect(struct rdma_queue *queue);

/* Starts a write of that range, with `number` as its immediate data. Its completion has `size` as its id. */
int rdma_queue_write(struct rdma_queue *queue, unsigned offset, unsigned size, uint32_t number);

/* Makes room for one more write from the peer. */
int rdma_queue_expect(struct rdma_queue *queue);

/* Takes the events that have made `channel` readable. */
void rdma_queue_clear_events(struct rdma_queue *queue);

/* For the child of a fork: closes the descriptors, async-signal-safely. */
void rdma_queue_abandon(struct rdma_queue *queue);
