/* Lets a move read device memory while the program runs. A copy from memory that is unmapped under it would fault, and
 * that would end the program's context. */
#pragma once

#include "base/spans.h"

/* Between these two, the spans that are revoked are remembered. */
void reading_begin(void);
void reading_end(void);

/* Fails if any of the span has been revoked. Otherwise it stays mapped until reading_unlock. */
bool reading_lock(struct span span);
void reading_unlock(void);

/* Call it before memory is unmapped, for whatever reason. */
void reading_revoke(struct span span);
