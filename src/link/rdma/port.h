/* rdma-core's verbs, loaded on first use, and the choice of a port. Functions return a negative errno on failure. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The exported verbs that we use. Those on the data path are inline in the header and need no symbol. */
#define VERBS(X)                                                                                                       \
    X(fork_init)                                                                                                       \
    X(get_device_list)                                                                                                 \
    X(free_device_list)                                                                                                \
    X(open_device)                                                                                                     \
    X(close_device)                                                                                                    \
    X(query_port)                                                                                                      \
    X(alloc_pd)                                                                                                        \
    X(dealloc_pd)                                                                                                      \
    X(reg_mr)                                                                                                          \
    X(dereg_mr)                                                                                                        \
    X(create_comp_channel)                                                                                             \
    X(destroy_comp_channel)                                                                                            \
    X(create_cq)                                                                                                       \
    X(destroy_cq)                                                                                                      \
    X(get_cq_event)                                                                                                    \
    X(ack_cq_events)                                                                                                   \
    X(create_qp)                                                                                                       \
    X(modify_qp)                                                                                                       \
    X(destroy_qp)

/* Valid once a port has been opened. */
extern struct verbs {
#define DECLARE(name) __typeof__(ibv_##name) *name;
    VERBS(DECLARE)
#undef DECLARE
    __typeof__(_ibv_query_gid_table) *query_gid_table;
} verbs;

struct rdma_port {
    struct ibv_context *context;
    struct ibv_gid_entry gid;
    struct ibv_port_attr attributes;
};

/* Opens the port for the peer of the TCP connection `fd`: the RoCE v2 port with that connection's own address, else an
 * InfiniBand port, else any RoCE v2 port of the device that --rdma-device names. With -1 for `fd`, any port will do.
 * Fails with -ENODEV. The caller closes the context. */
int rdma_port_open(int fd, struct rdma_port *out);
