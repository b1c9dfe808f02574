/* The two answers to control clients that need the ledger. Each is put together on one of the recorder's threads, and
 * comes to `done` as JSON text, or as null if memory is short. Both return as recorder_submit does. */
#pragma once

#include "server/usage/ledger_queries.h"
#include "server/usage/metering.h"

/* Takes over an offer, and adds the "history" of the tenant's last few runs of a job on devices of the offer's kind. */
struct recorder_job *answer_with_history(struct metering *metering, json_t *offer, const char *tenant, const char *job,
                                         void (*done)(void *context, char *text), void *context);

/* The "rows" of a report, with the server's "id". If the ledger cannot be written, "incomplete" says so. */
struct recorder_job *answer_with_usage(struct metering *metering, const char *server_id,
                                       const struct ledger_query *query, void (*done)(void *context, char *text),
                                       void *context);
