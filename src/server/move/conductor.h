/* Leads one move, on a thread of its own, since it waits for the target and for the workers. To the target it is a
 * client with the lease's own key. link/move.h has what it tells the workers.
 *
 * All processes of the lease copy their memory while they run, in rounds, and then finish together. Up to the commit,
 * any failure only closes their channels, and they go on where they are. */
#pragma once

#include "account/account.h"
#include "link/core/key.h"
#include "link/servers.h"

#include <jansson.h>

struct move_plan {
    struct key key;
    struct server_entry target; /* with the lease's token */
    json_t *question;           /* that takes the lease there */
    bool is_away;               /* at the target; see wire/roaming.h */
    bool comes_home;            /* from the CPU device to a GPU */
    int64_t patience_us;        /* for which to try to bring about a standstill */
    int server_fd;              /* for its notes. When that closes, it gives up. */
    int channels[ACCOUNT_SLOTS];
    unsigned count;
};

enum note_type {
    NOTE_GRANTED, /* by the target */
    NOTE_HELD,    /* the last round is to begin. The server answers this and the next with a permission. */
    NOTE_READY,   /* the move is to be committed */
    NOTE_MOVED,
    NOTE_FAILED,
};

enum permission { MAY_NOT, MAY_GO_ON, MAY_GO_ON_WITH_HOLDER };

struct move_note {
    enum note_type type;
    int64_t lease;              /* its number at the target */
    unsigned processes;         /* that are held */
    uint64_t bytes, last_bytes; /* in all, and in the last round */
    double pause_seconds;
    bool is_the_targets_fault; /* another target might do */
    char reason[600];
};

/* Takes over the plan's question and descriptors, even if it fails. The last note is NOTE_MOVED or NOTE_FAILED. */
int conductor_start(const struct move_plan *plan);
