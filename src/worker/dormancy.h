/* Decides whether a worker whose memory has long been swapped out gives up its contexts too. A checkpoint that goes
 * wrong loses the job, so in any doubt they stay. checkpoint/checkpoint.h moves them. */
#pragma once

/* For the dispatcher, between calls and while no stream has work. It takes the next step, if one is due. */
void dormancy_advance(void);
