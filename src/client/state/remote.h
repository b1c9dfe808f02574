/* All that the client keeps for one server: the link to its worker there, and the queues on that link. */
#pragma once

#include "base/spans.h"
#include "link/inbox.h"
#include "link/link.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* Calls on their way to the worker; see rpc/sender.h. `sending` is taken before `appending`. The fields that the
 * spinning sender thread reads have a cache line of their own. */
struct send_queue {
    pthread_mutex_t sending;
    struct buffer in_flight;
    _Alignas(64) pthread_mutex_t appending;
    struct buffer filling;
    uint64_t work;       /* how many of the calls appended so far are work */
    atomic_bool is_away; /* what is appended now may reach the CPU device in place of a GPU; see rpc/homing.h */
    _Alignas(64) atomic_bool pending;
    atomic_bool asleep;
    sem_t alarm;
};

/* Messages from the worker, and the threads that wait for them; see rpc/receiver.h. */
struct reply_queue {
    struct inbox inbox;  /* belongs to the thread that has set `reading` */
    atomic_bool reading; /* nobody blocks on it: a thread that finds it set lets the reading thread take its reply */
    _Atomic uint64_t taken, waits_begun;
    _Atomic uint64_t
        held_for; /* the transfer of a MESSAGE_SENT that has yet to be passed; only the reader changes it */
    atomic_int waiters, sleepers;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct reply *expected;
    uint64_t last_tag;
};

struct remote {
    unsigned index;            /* among the run's servers */
    struct link *_Atomic link; /* a move replaces these three; see move.h */
    struct lane *_Atomic command, *_Atomic side;
    struct link *_Atomic next_link, *_Atomic last_link; /* of a move that is under way, and from before the last */
    pthread_rwlock_t staying;      /* held for reading by whoever makes something that belongs to the present link */
    struct span window, pool_zone; /* the second is empty if the program had those addresses first */
    bool pinned_is_limited;        /* the lease has a ceiling on pinned memory there */
    uint32_t pci_shift;            /* see wire/pci.h */
    struct remote *next;

    struct send_queue calls;
    struct reply_queue replies;
    _Atomic uint64_t work_counted; /* how many of `calls.work` state/progress.h has been told of */
    pthread_mutex_t side_lock;     /* held while a frame is sent on the side lane */
    atomic_flag bulk_started;
    atomic_uint bulk_lanes;      /* how many bulk threads have taken a lane's index */
    struct arena *_Atomic arena; /* null until the first allocation; see heap/arena.h */
    struct span arena_span;      /* written before `arena` */
    struct exchange *exchange;   /* of mirrored memory; see memory/exchange.h */
};

void remote_init(struct remote *remote, unsigned index);
