/* Starts the processes that load a real driver. */
#pragma once

#include "server/process/sandbox.h"

struct spawn_setting {
    const char *visible;   /* its CUDA_VISIBLE_DEVICES, or null for ours */
    unsigned server_index; /* as in admission_request */
    bool lasting;
    bool mirrors;                  /* it maps memory at a client's addresses; see base/os/mmap_base.h */
    const struct sandbox *sandbox; /* null for none */
    struct sandbox_scope scope;    /* its driver is argv[1], and its program is filled in */
};

/* Runs argv[0] in a process group of its own, with standard error, one end of a new sequenced-packet socket as
 * LINK_CONTROL_FD, and no other file of ours. `channel` gets the other end. The process dies with this one unless it is
 * lasting. `setting` may be null. Returns its id or a negative errno. */
pid_t spawn_with_channel(char *const argv[], const struct spawn_setting *setting, int *channel);

/* The worker of a link probe is "yonder LINK_PROBE_COMMAND". */
#define LINK_PROBE_COMMAND "link-probe-worker"
