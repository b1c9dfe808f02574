/* Who has asked for a lease, as its client claims. Only the tenant is proven, by its key. */
#pragma once

#include <jansson.h>
#include <stddef.h>

/* A field that is not known is empty, or 0. */
struct owner {
    char host[65], user[33], slurm_job[24];
    int pid;
    char cluster[64], namespace[64], pod[254]; /* in Kubernetes */
};

/* The calling process. `slurm_job` may be null. */
struct owner owner_of_this_process(const char *slurm_job);

/* An object with "host", "user", "pid", "slurm_job", "cluster", "namespace" and "pod", each left out if it is not
 * known. */
json_t *owner_to_json(const struct owner *owner);

/* Takes any JSON or null, and makes the text safe to print. */
struct owner owner_from_json(const json_t *object);

/* "ann@node1, process 4711, Slurm job 90210", "pod lab/train-x7k2p on node1", or "unknown". */
enum { OWNER_TEXT_SIZE = 400 };
const char *owner_describe(const struct owner *owner, char text[OWNER_TEXT_SIZE]);
