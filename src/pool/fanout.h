/* The servers that are set, asked many at a time. */
#pragma once

#include "pool/control_client.h"
#include "pool/policy.h"

struct member {
    struct peer peer;
    struct offer offer;
    json_t *answer; /* to the first question; null if the peer has a problem */
    bool answered;  /* until then the rest belongs to the member's thread */
    bool seen;      /* the caller's */

    struct admission_settings settings;
    json_t *question;
    bool finished, abandoned;
};

enum { POOL_HOMES = 8 };

struct pool {
    struct admission_settings settings;
    struct server_list list;
    bool shuffles, favours_local;
    const char *job; /* if not null, the same few servers come first whenever it is the same */
    size_t drawn;    /* entries of the list */
    struct member **members;
    size_t member_count;
};

/* Reads the servers and the key. Logs a failure. */
int pool_open(struct pool *pool);

/* Ends every session, and does not wait for members that have not answered. */
void pool_close(struct pool *pool);

/* Puts the servers that have not been drawn in the order that the pool's settings ask for. */
void pool_arrange(struct pool *pool);

/* Draws up to `count` more servers from the list, and starts to ask them. A name with many addresses is a server for
 * each. Where the list names devices, they are added to the question. */
void pool_ask(struct pool *pool, size_t count, const json_t *question);

/* Waits until all have answered, or for `patience_us` if that is not negative. */
void pool_collect(struct pool *pool, int64_t patience_us);

/* Whether the member's answer is the first from its server, which other addresses may lead to as well. */
bool pool_is_first(const struct pool *pool, size_t index);

/* Asks every server. Returns an array with each one's answer, or an "error" with a whole sentence, and its "server".
 * Takes over the question. Logs a failure and returns null. */
json_t *pool_survey(json_t *question);

/* Logs the errors of a survey, and returns their number. */
size_t pool_warn_of_failures(const json_t *servers);
