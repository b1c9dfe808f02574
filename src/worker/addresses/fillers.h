/* Has a replayed call give the address or number that it gave before. The driver takes the first that is free, so those
 * before the wanted one are taken by *fillers* for as long as the call runs. */
#pragma once

#include "worker/core/job.h"

struct fillers {
    enum opcode opcode;
    struct buffer each;
};

/* The job must have a trace. If the answer is out of reach, the call gives another. */
void fillers_create(struct fillers *fillers, struct job *job, uint64_t wanted);

/* For when the call has succeeded. Returns whether what it has made is one more filler, and it is to be run again. */
bool fillers_take_answer(struct fillers *fillers, const struct job *job, uint64_t wanted);

void fillers_destroy(struct fillers *fillers);
