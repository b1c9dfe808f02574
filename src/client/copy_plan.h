/* A copy's two ends, where each of them is, and what follows from that. For the files that make copies. */
#pragma once

#include "client/copy.h"
#include "client/transfer.h"

enum place {
    PLACE_DEVICE,
    PLACE_MIRRORED, /* at both ends, and copied at the worker's */
    PLACE_STAGED,
    PLACE_PAGEABLE,
};

struct end {
    CUmemorytype type;
    yd_box box;
    struct transfer rows; /* unless it is an array */
    enum place place;
    struct range range;
    bool known; /* it lies wholly in memory that the table has */
};

struct plan {
    const CUDA_MEMCPY3D *copy;
    struct end to, from;
    CUstream stream;
    unsigned hold; /* HOW_HOLD if a wait follows */
};

static inline bool end_is_here(const struct end *end)
{
    return end->place >= PLACE_STAGED;
}

static inline bool end_is_host(const struct end *end)
{
    return end_is_here(end) || (end->place == PLACE_MIRRORED && range_is_host(&end->range));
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

/* A line in known memory is always accepted. Other shapes are tried once, and `key` is for call_learn. */
unsigned plan_how(const struct plan *plan, uint64_t *key);

/* Refuses an end that the driver does not know. */
CUresult plan_check(const struct plan *plan);

/* In copy.c. */
CUresult copy_on_one_server(struct plan *plan);

/* In copy_afar.c, for ends that are not on the stream's server. */
bool copy_is_afar(const struct plan *plan);
CUresult copy_from_afar(const struct plan *plan, const struct stream *stream, enum copy_when when);
