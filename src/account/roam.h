/* The part of an account for a lease that *roams* between a GPU and the CPU device: where it is, whether a process
 * needs the GPU back, and how long its kernels have taken. docs/roaming.md has the rules. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum roam_state {
    ROAM_OFF,
    ROAM_HOME, /* on the kind of device on which it began */
    ROAM_AWAY, /* on the CPU device, though its programs see a GPU */
};

/* ---- A worker's view */

enum roam_state account_roam_state(void);

/* Says that a process waits until its lease is home, and for what: a clause. It does nothing unless that is away. */
void account_ask_for_home(const char *reason);

/* Whether any process of the lease has said so. */
bool account_needs_home(void);

/* `kernel` is any hash that tells kernels apart. What finds no room is not counted. */
void account_count_kernel(uint64_t kernel, uint64_t threads, uint64_t nanoseconds);

/* ---- The layout of the shared memory */

enum { ROAM_TALLIES = 1024, ROAM_SIZE_BITS = 6 };

/* One kernel's launches of about one size, since the server last took them. */
struct kernel_tally {
    /* 0 while it is free. The low ROAM_SIZE_BITS are the binary logarithm of the threads, and the rest the kernel. */
    _Atomic uint64_t key;
    _Atomic uint64_t launches, threads, nanoseconds;
};

struct roam_account {
    _Atomic uint32_t state;
    atomic_bool has_asked; /* by the first worker to ask, which then writes the reason */
    atomic_bool needs_home;
    char reason[122];
    struct kernel_tally tallies[ROAM_TALLIES];
};
