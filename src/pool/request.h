/* What a run asks of the pool, from its options. */
#pragma once

#include "pool/policy.h"
#include "server/process/device_probe.h"

#include <jansson.h>

struct request {
    unsigned gpus; /* 0 for all of one server's */
    bool states_gpus;
    uint64_t memory;
    unsigned share;
    bool exclusive, wait;
    enum policy policy;
    enum device device; /* DEVICE_NONE for either kind */
    char program[64];
    char job[65];
};

/* `argv` is the program's, or null. Logs a failure. */
int request_read(char **argv, struct request *out);

/* Whether a flag asks for a lease other than the one that this process may have inherited. */
bool request_is_stated(void);

json_t *request_to_json(const struct request *request, const char *ask);

/* "2 devices with 20 GiB and a share of 30" */
void request_describe(const struct request *request, unsigned gpus, char *text, size_t capacity);
