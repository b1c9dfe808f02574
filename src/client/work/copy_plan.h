/* The plan of a copy: where its source and destination are, which decides its route and whether it can be posted. */
#pragma once

#include "client/memory/transfer.h"
#include "client/rpc/call.h"
#include "client/state/range.h"
#include "client/state/stream.h"

enum copy_when {
    COPY_ASYNC,
    COPY_NOW,      /* the calls without a stream */
    COPY_SNAPSHOT, /* asynchronous, but the source is free again on return */
};

/* What the call says of an address. */
#define COPY_ANY CU_MEMORYTYPE_UNIFIED
#define COPY_DEVICE CU_MEMORYTYPE_DEVICE

enum residence {
    IN_DEVICE,
    IN_MIRRORED, /* at both ends, and copied at the worker's */
    IN_STAGED,
    IN_PAGEABLE,
};

struct end {
    CUmemorytype type;
    yd_box box;
    struct transfer rows; /* unless it is an array */
    enum residence residence;
    struct range range;
    bool known; /* it lies wholly in memory that the table has */
};

struct plan {
    const CUDA_MEMCPY3D *copy;
    struct end to, from;
    CUstream stream;
    bool wait_follows;
};

static inline bool end_is_in_client(const struct end *end)
{
    return end->residence >= IN_STAGED;
}

static inline bool end_is_host(const struct end *end)
{
    return end_is_in_client(end) || (end->residence == IN_MIRRORED && range_is_host(&end->range));
}

static inline bool end_is_line(const struct end *end)
{
    return !end->box.array && end->box.height == 1 && end->box.depth == 1;
}

/* Fills in both ends from `copy`. */
CUresult plan_locate(struct plan *plan);

/* The worker of its stream. */
struct remote *plan_remote(const struct plan *plan);

/* A hash of all that decides whether the driver accepts it. */
uint64_t plan_key(const struct plan *plan);

/* The driver always accepts a linear copy within known memory, so that is posted. Another shape waits the first time;
 * pass `key` to call_learn with the result. */
struct call_options plan_options(const struct plan *plan, uint64_t *key);

/* Refuses an end that the driver does not know. */
CUresult plan_check(const struct plan *plan);
