/* The source's side of a round of a move. At a standstill it surveys its memory, and the target surveys its own. The
 * blocks whose digests differ are then sent.
 *
 * In every round but the last, the program goes on while they are sent. What it changes or frees meanwhile does no
 * harm: the next round compares what the two workers really hold. */
#pragma once

#include "link/move.h"
#include "worker/move/survey.h"

struct departure {
    int channel; /* to the server */
    struct lane *client, *peer;
    bool goes_away;    /* see wire/roaming.h */
    bool has_obstacle; /* the move has failed for the process's own state, so no other target would help */
    struct survey survey;
    struct buffer answer, piece;
    struct move_report report; /* on the present order */
    int64_t reported_us;
};

/* Sends the digests' key, and what the journal has so far. */
bool round_begin_move(struct departure *departure);

/* Lets the target catch up, and brings about a standstill. Otherwise it sets the report's outcome. */
bool round_hold(struct departure *departure, int64_t patience_us);

/* Needs a standstill, which lasts only if this is the last round. It sets the outcome if it fails. */
void round_copy(struct departure *departure, bool is_last);

/* Ends the standstill, if there is one. */
void round_let_go(struct departure *departure);

/* Sets the outcome MOVE_FAILED with a reason, unless there is one already. Returns false. */
__attribute__((format(printf, 2, 3))) bool round_fail(struct departure *departure, const char *format, ...);
