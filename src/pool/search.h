/* Asks a sample of the pool for offers, and more of it until they are enough. */
#pragma once

#include "pool/fanout.h"
#include "pool/request.h"

struct search {
    const struct request *request;
    struct goal goal;
    struct fanout fanout;
    struct offer **offers; /* of the candidates that could serve, best first */
    unsigned *takes;       /* the plan: how many devices from each */
    size_t count;
    bool exhausted;       /* every server has answered or failed */
    bool has_unreachable; /* a server could not be reached, and may be restarting */
    int error;            /* of the last server that could not be used, or 0 */
};

/* Logs a failure. */
int search_open(struct search *search, const struct pool_config *config, const struct request *request);
void search_close(struct search *search);

/* Leaves a plan that can be had now, asking more servers if need be. Returns false, having asked all, if there is none.
 * Warns of each server that it skips. */
bool search_plan(struct search *search);

/* For when search_plan has failed: leaves a plan that the servers could grant once they are empty, if there is one. */
bool search_plan_to_wait(struct search *search);

/* For when search_plan has failed: logs what was asked for and what is on offer. */
void search_explain_refusal(struct search *search);

/* The server that made offer number `index`. */
struct candidate *search_candidate(const struct search *search, size_t index);
