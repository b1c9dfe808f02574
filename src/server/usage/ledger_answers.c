#include "server/usage/ledger_answers.h"

#include "base/buffer.h"
#include "link/core/protocol.h"

#include <stdlib.h>

static char *dump(json_t *answer)
{
    char *text = json_dumps(answer, JSON_COMPACT);
    json_decref(answer);
    return text;
}

static char *add_history(struct ledger *ledger, json_t *input, const char *write_problem)
{
    (void)write_problem;
    json_t *offer;
    const char *tenant, *job;
    json_int_t first_unattributed;
    if (json_unpack(input, "[o, s, s, I]", &offer, &tenant, &job, &first_unattributed) < 0)
        return NULL;
    const char *device = json_string_value(json_object_get(offer, "device"));
    struct history history = ledger_history(ledger, tenant, job, device, first_unattributed);
    json_object_set_new(offer, "history",
                        json_pack("{s:i, s:f, s:f, s:f, s:f, s:i, s:f, s:b}", "runs", history.runs, "seconds",
                                  history.seconds, "gpu_seconds", history.gpu_seconds, "round_trips",
                                  history.round_trips, "latency", history.latency, "metered_runs", history.metered_runs,
                                  "joules", history.joules, "failed", history.failed));
    return json_dumps(offer, JSON_COMPACT);
}

struct recorder_job *answer_with_history(struct metering *metering, json_t *offer, const char *tenant, const char *job,
                                         void (*done)(void *context, char *text), void *context)
{
    json_t *input = json_pack("[o, s, s, I]", offer, tenant, job, (json_int_t)metering_record_job(metering, job));
    return recorder_submit(metering->recorder, (struct recorder_task){false, add_history, input, done, context});
}

/* Rows become text one by one, since a JSON object takes far more memory than its text. */
static bool append_row(void *context, json_t *row)
{
    struct buffer *text = context;
    char *line = dump(row);
    if (line && text->bytes[text->size - 1] != '[')
        buffer_append(text, ",", 1);
    if (line)
        buffer_append(text, line, strlen(line));
    free(line);
    return line && !text->failed && text->size < PROTOCOL_MAX_ANSWER - sizeof "]}\n";
}

static char *report_usage(struct ledger *ledger, json_t *input, const char *write_problem)
{
    const char *id, *tenant = NULL;
    int by, group;
    json_int_t since, until;
    if (json_unpack(input, "{s:s, s:i, s:i, s:I, s:I, s?s}", "id", &id, "by", &by, "group", &group, "since", &since,
                    "until", &until, "tenant", &tenant) < 0)
        return NULL;
    char *head = dump(json_pack("{s:s, s:s*, s:[]}", "id", id, "incomplete", write_problem, "rows"));
    struct buffer text = {0};
    if (head)
        buffer_append(&text, head, strlen(head) - strlen("]}"));
    free(head);
    const struct ledger_query query = {(enum period)by, (enum grouping)group, since, until, tenant};
    bool whole = text.bytes && ledger_report(ledger, &query, append_row, &text);
    buffer_append(&text, "]}", sizeof "]}");
    if (whole && !text.failed)
        return (char *)text.bytes;
    bool is_too_long = text.size >= PROTOCOL_MAX_ANSWER - sizeof "]}\n";
    buffer_reset(&text, 0);
    return dump(json_pack("{s:s}", "error",
                          is_too_long ? "has over 64 MiB of rows for this report. Ask for fewer days or longer periods"
                                      : "cannot read its ledger. Its log says why"));
}

struct recorder_job *answer_with_usage(struct metering *metering, const char *server_id,
                                       const struct ledger_query *query, void (*done)(void *context, char *text),
                                       void *context)
{
    metering_record(metering);
    json_t *input =
        json_pack("{s:s, s:i, s:i, s:I, s:I, s:s*}", "id", server_id, "by", query->by, "group", query->group, "since",
                  (json_int_t)query->since, "until", (json_int_t)query->until, "tenant", query->tenant);
    return recorder_submit(metering->recorder, (struct recorder_task){true, report_usage, input, done, context});
}
