/* The records that wait for the client to read them. There is room for 16 MiB, and what does not fit is counted. Any
 * thread may call these, with any lock held. */
#pragma once

#include "profile/record.h"

/* Returns the value for a record's `name`. The text is sent once. */
uint64_t records_name(const char *text);

void records_add(const struct work_record *work);

/* Counts work that will have no record. */
void records_drop(uint64_t count);

/* How many bytes wait, and how much has been dropped since the last call. */
void records_survey(uint64_t *size, uint64_t *dropped);

/* Moves the oldest bytes out. Returns false if there are fewer. */
bool records_take(void *out, size_t size);

void records_clear(void);
