/* The spool: a file beside the ledger that keeps the records which the ledger cannot take, so that they outlast the
 * server. Its space is allocated in advance and written in place, since the usual cause is a full disk.
 *
 * It holds a line with the format's name, a JSON record on each further line, and then a zero byte. */
#pragma once

#include <jansson.h>

#define SPOOL_SUFFIX "-spool"

/* Opens or creates the spool of the ledger at `ledger_path`. Returns its descriptor, or warns and returns -1. */
int spool_open(const char *ledger_path);

/* Returns an array of the records in it. */
json_t *spool_read(int fd);

/* Replaces its content by the values of a JSON object, which may be empty. Returns how many of them did not fit. */
size_t spool_write(int fd, json_t *records);

/* For readers of a ledger: how many records wait in its spool. */
size_t spool_count(const char *ledger_path);
