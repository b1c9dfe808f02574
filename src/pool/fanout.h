/* Asks the servers of a pool one question, many at a time, each from a thread of its own. */
#pragma once

#include "pool/config.h"
#include "pool/control_client.h"
#include "pool/policy.h"

struct candidate {
    struct control_client client;
    struct offer offer;
    json_t *answer; /* to the first question; null if the session failed */
    bool answered;  /* until it is set, only the candidate's thread may touch the other fields */
    bool seen;      /* the caller sets it once it has used the answer */

    struct admission_settings settings;
    json_t *question;
    bool finished, abandoned;
};

enum { FANOUT_PREFERRED = 8 };

struct fanout {
    struct admission_settings settings;
    struct server_list list;
    int grace_s;
    bool shuffles, favours_local;
    const char *job; /* if not null, the job's preferred servers are asked first */
    size_t asked;    /* how many entries of the list have been asked */
    struct candidate **candidates;
    size_t candidate_count;
};

/* Copies what it needs of the configuration. Logs a failure. */
int fanout_open(struct fanout *fanout, const struct pool_config *config);

/* Ends every session. It does not wait for candidates that have not answered: their threads free them. */
void fanout_close(struct fanout *fanout);

/* Orders the servers that have not been asked yet, by `shuffles`, `job` and `favours_local`. */
void fanout_arrange(struct fanout *fanout);

/* Starts to ask the next `count` servers of the list, or as many as are left. A name with many addresses is a server
 * for each. Where the list names devices, they are added to the question. */
void fanout_ask(struct fanout *fanout, size_t count, const json_t *question);

/* Waits until all have answered, or for `patience_us` if that is not negative. */
void fanout_collect(struct fanout *fanout, int64_t patience_us);

/* Two addresses may lead to one server. Returns false if a candidate that is `seen` has answered with the same server
 * id as this one. */
bool fanout_is_first(const struct fanout *fanout, size_t index);

/* Asks every server. Returns an array with each one's answer, or an "error" with a whole sentence, and its "server".
 * Logs a failure and returns null. */
json_t *fanout_ask_all(const struct pool_config *config, const json_t *question);

/* Asks one server in a session of its own. Takes over the question. Returns the answer as fanout_ask_all gives each. */
json_t *fanout_ask_one(const struct admission_settings *settings, const struct server_entry *server, json_t *question);

/* Logs the errors among the answers of fanout_ask_all, and returns their number. */
size_t fanout_warn_of_failures(const json_t *servers);
