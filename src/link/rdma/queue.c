#include "link/rdma/queue.h"

#include <assert.h>
#include <endian.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static_assert(sizeof(struct rdma_endpoint) == 40, "the layout is part of the protocol");

enum {
    PACKET_NUMBER_MASK = 0xffffff,
    ACKNOWLEDGE_TIMEOUT = 18, /* 4.096 us times 2 to this power: about a second */
    MOST_RETRIES = 7,
    NOT_READY_TIMER = 12, /* 0.64 ms */
    HOP_LIMIT = 64,
};

static int last_error(void)
{
    return errno ? -errno : -EIO;
}

static int register_rings(struct rdma_queue *queue)
{
    char *rings = mmap(NULL, 2 * RDMA_RING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rings == MAP_FAILED)
        return -errno;
    queue->in = rings;
    queue->out = rings + RDMA_RING_SIZE;
    /* Were a child to share these pages, the next store would move this process to a copy that the adapter lacks. */
    if (madvise(rings, 2 * RDMA_RING_SIZE, MADV_DONTFORK) < 0 ||
        !(queue->in_region = verbs.reg_mr(queue->domain, queue->in, RDMA_RING_SIZE,
                                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) ||
        !(queue->out_region = verbs.reg_mr(queue->domain, queue->out, RDMA_RING_SIZE, 0)))
        return last_error();
    return 0;
}

static int create_pair(struct rdma_queue *queue)
{
    struct ibv_qp_init_attr wanted = {
        .send_cq = queue->completions,
        .recv_cq = queue->completions,
        .cap = {.max_send_wr = RDMA_QUEUE_DEPTH, .max_recv_wr = RDMA_QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    queue->pair = verbs.create_qp(queue->domain, &wanted);
    if (!queue->pair)
        return last_error();
    struct ibv_qp_attr initial = {
        .qp_state = IBV_QPS_INIT,
        .port_num = (uint8_t)queue->port.gid.port_num,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
    };
    int status =
        -verbs.modify_qp(queue->pair, &initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    for (int i = 0; i < RDMA_QUEUE_DEPTH && status == 0; i++)
        status = rdma_queue_expect(queue);
    return status;
}

int rdma_queue_init(struct rdma_queue *queue, int fd)
{
    *queue = (struct rdma_queue){0};
    int status = rdma_port_open(fd, &queue->port);
    if (status < 0)
        return status;
    struct ibv_context *context = queue->port.context;
    uint32_t random;
    if (getentropy(&random, sizeof random) < 0 || !(queue->domain = verbs.alloc_pd(context)) ||
        !(queue->channel = verbs.create_comp_channel(context)) || fcntl(queue->channel->fd, F_SETFL, O_NONBLOCK) < 0 ||
        !(queue->completions = verbs.create_cq(context, 2 * RDMA_QUEUE_DEPTH, NULL, queue->channel, 0)))
        return last_error();
    if ((status = register_rings(queue)) < 0 || (status = create_pair(queue)) < 0)
        return status;
    queue->own = (struct rdma_endpoint){
        .ring_address = (uintptr_t)queue->in,
        .ring_key = queue->in_region->rkey,
        .queue_number = queue->pair->qp_num,
        .first_packet = random & PACKET_NUMBER_MASK,
        .lid = queue->port.attributes.lid,
        .mtu = queue->port.attributes.active_mtu,
        .link_layer = queue->port.attributes.link_layer,
    };
    memcpy(queue->own.gid, queue->port.gid.gid.raw, sizeof queue->own.gid);
    return 0;
}

void rdma_queue_fini(struct rdma_queue *queue)
{
    if (queue->pair)
        verbs.destroy_qp(queue->pair);
    if (queue->out_region)
        verbs.dereg_mr(queue->out_region);
    if (queue->in_region)
        verbs.dereg_mr(queue->in_region);
    if (queue->in)
        munmap(queue->in, 2 * RDMA_RING_SIZE);
    if (queue->completions)
        verbs.destroy_cq(queue->completions);
    if (queue->channel)
        verbs.destroy_comp_channel(queue->channel);
    if (queue->domain)
        verbs.dealloc_pd(queue->domain);
    if (queue->port.context)
        verbs.close_device(queue->port.context);
}

int rdma_queue_connect(struct rdma_queue *queue)
{
    const struct rdma_endpoint *own = &queue->own, *peer = &queue->peer;
    if (peer->link_layer != own->link_layer)
        return -ENETUNREACH;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = peer->mtu < own->mtu ? peer->mtu : own->mtu,
        .dest_qp_num = peer->queue_number,
        .rq_psn = peer->first_packet,
        .min_rnr_timer = NOT_READY_TIMER,
        .ah_attr = {.grh = {.sgid_index = (uint8_t)queue->port.gid.gid_index, .hop_limit = HOP_LIMIT},
                    .dlid = peer->lid,
                    .is_global = own->link_layer == IBV_LINK_LAYER_ETHERNET ||
                                 (queue->port.attributes.flags & IBV_QPF_GRH_REQUIRED),
                    .port_num = (uint8_t)queue->port.gid.port_num},
    };
    memcpy(attributes.ah_attr.grh.dgid.raw, peer->gid, sizeof peer->gid);
    int error = verbs.modify_qp(queue->pair, &attributes,
                                IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error)
        return -error;
    attributes = (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTS,
        .sq_psn = own->first_packet,
        .timeout = ACKNOWLEDGE_TIMEOUT,
        .retry_cnt = MOST_RETRIES,
        .rnr_retry = MOST_RETRIES,
    };
    return -verbs.modify_qp(queue->pair, &attributes,
                            IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_MAX_QP_RD_ATOMIC);
}

int rdma_queue_write(struct rdma_queue *queue, unsigned offset, unsigned size, uint32_t number)
{
    struct ibv_sge source = {(uintptr_t)(queue->out + offset), size, queue->out_region->lkey};
    struct ibv_send_wr *refused, request = {
                                     .wr_id = size,
                                     .sg_list = &source,
                                     .num_sge = size > 0,
                                     .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                     .send_flags = IBV_SEND_SOLICITED,
                                     .imm_data = htobe32(number),
                                     .wr.rdma = {queue->peer.ring_address + offset, queue->peer.ring_key},
                                 };
    return -ibv_post_send(queue->pair, &request, &refused);
}

int rdma_queue_expect(struct rdma_queue *queue)
{
    struct ibv_recv_wr *refused;
    return -ibv_post_recv(queue->pair, &(struct ibv_recv_wr){0}, &refused);
}

void rdma_queue_clear_events(struct rdma_queue *queue)
{
    struct ibv_cq *completions;
    void *unused;
    while (verbs.get_cq_event(queue->channel, &completions, &unused) == 0)
        verbs.ack_cq_events(completions, 1);
}

void rdma_queue_abandon(struct rdma_queue *queue)
{
    close(queue->channel->fd);
    close(queue->port.context->async_fd);
    close(queue->port.context->cmd_fd);
}
