/* What a run asks of a pool. */
#pragma once

#include "pool/owner.h"
#include "pool/policy.h"
#include "pool/priority.h"

#include <jansson.h>
#include <stdint.h>

/* The first two are in the order of the --device option. */
enum device { DEVICE_GPU, DEVICE_CPU, DEVICE_NONE };

/* A worker's arena has no more addresses than this. */
#define MOST_SPILL (1ULL << 40)

struct request {
    unsigned gpus; /* 0 for all of one server's */
    bool states_gpus;
    uint64_t memory;
    uint64_t spill; /* how much more may lie in the server's host memory */
    unsigned share;
    bool states_priority; /* otherwise the server chooses */
    enum priority priority;
    bool exclusive, wait;
    enum policy policy;
    enum device device; /* DEVICE_NONE for either kind */
    char program[64];
    char job[65];
    struct owner owner;
    bool implicit; /* the leases end with their last worker, and nobody holds them once their set is closed */
    bool trial;    /* no lease will be asked for, so a server that has no room has refused nothing */
    bool quiet;    /* the caller has something else to try, so failures are not logged */
};

/* Sets `program` and `job` from a name, or else from a command line in the current folder. Either may be null. */
void request_name_job(struct request *request, const char *name, char *const *argv);

/* The request as a question for a server, where `ask` is "offer" or "lease". */
json_t *request_to_json(const struct request *request, const char *ask);

/* "2 devices with 20 GiB and a share of 30" */
void request_describe(const struct request *request, unsigned gpus, char *text, size_t capacity);
