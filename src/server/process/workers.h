/* The server's workers: started for a client or ahead of one, never used twice, and reaped. */
#pragma once

#include "server/lease/table.h"

struct event_base;
struct workers;
struct worker;

/* Returns null if memory is short. */
struct workers *workers_create(struct event_base *events, const struct server_config *config, struct state *state);

/* Lets the workers say goodbye to their clients, then kills them all and waits until they are dead. */
void workers_destroy(struct workers *workers);

/* For a server that is about to end: kills those that the next could not adopt. */
void workers_hand_over(struct workers *workers);

/* Takes on an earlier server's worker, and with it the channel if it succeeds. */
bool workers_adopt(struct workers *workers, const struct worker_record *record, const struct key *key,
                   struct lease *lease, int control_fd);

/* Collects the workers that have ended. Call it on SIGCHLD. */
void workers_reap(struct workers *workers);

/* Notes that a client is about to come, and starts warm workers again if they were stopped for being idle. */
void workers_expect_client(struct workers *workers);

/* Gives the lease a worker, which holds a reference to it until it is dead, and puts its ticket into `reply`. */
enum verdict workers_assign(struct workers *workers, const struct admission_request *request, const struct key *key,
                            struct lease *lease, struct admission_reply *reply);

/* The client has gone. The worker has a few seconds to end by itself. */
void worker_release(struct worker *worker);

/* The same for the lease's worker with this ticket, if there still is one. */
void workers_release_by_ticket(struct workers *workers, const struct lease *lease,
                               const uint8_t ticket[PROTOCOL_TICKET_SIZE]);

/* Tells the lease's workers that its holder has released it, so that they no longer wait out an outage. */
void workers_note_lease_released(struct workers *workers, const struct lease *lease);

/* Kills the lease's workers at once. Their clients get `reason`, as reasons_note describes it, if they ask. */
void workers_kill(struct workers *workers, struct lease *lease, const char *reason);

/* Of the lease's CUDA workers, those that still have their clients. */
unsigned workers_count_cuda(const struct workers *workers, const struct lease *lease);

/* Gives each of those a channel for a move; see link/move.h. Returns how many, or a negative errno. */
int workers_open_channels(struct workers *workers, const struct lease *lease, int channels[ACCOUNT_SLOTS]);

/* Releases the NVML workers of a lease that has moved. Their clients then look for it. */
void workers_release_observers(struct workers *workers, const struct lease *lease);

/* Releases the workers whose clients' keys are no longer in the tenants, and replaces the warm ones. */
void workers_revoke(struct workers *workers);

/* Returns the worker whose ticket the claim names and proves, once only; else null. */
struct worker *workers_redeem(struct workers *workers, const struct lane_claim *claim);

enum request_kind worker_kind(const struct worker *worker);

/* Sends the worker a copy of `fd`. */
int worker_pass_lane(struct worker *worker, const struct lane_claim *claim, int fd);
