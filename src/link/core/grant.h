/* What a worker gets from the server that starts it. */
#pragma once

#include <stdint.h>

/* A worker is started as `yonder-worker DRIVER`, where DRIVER is what it hands to dlopen, with its channel to the
 * server on this descriptor. */
enum { LINK_CONTROL_FD = 3 };

enum { LINK_TENANT_SECRET_SIZE = 32 };

/* What the server tells a worker about its client. */
struct link_grant {
    char tenant[64];
    char cache_folder[1024];                        /* the tenant's own, for module images; empty if there is none */
    uint8_t tenant_secret[LINK_TENANT_SECRET_SIZE]; /* the same for all the tenant's workers on this server */
};

/* An NVML worker asks the server which processes its client may see on one of its devices. The question and the answer
 * are each one packet on the channel, known by its size. */
struct process_question {
    uint64_t pid_namespace; /* the client's: see base/os/pid_namespace.h */
    uint32_t device;        /* an ordinal of the worker's */
    uint32_t serial;        /* set by the link, which tells a late answer by it */
};

enum { LINK_MAX_PROCESSES = 1024 };

struct process_answer {
    uint32_t serial, count;
    struct listed_process {
        uint32_t client_pid, worker_pid;
        uint64_t memory; /* what its lease is charged for it on the device */
    } each[LINK_MAX_PROCESSES];
};
