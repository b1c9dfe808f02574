/* Direct lanes join two workers of one process, so that copies between their servers need not pass through the client.
 * docs/protocol.md describes them.
 *
 * The client has both workers' tickets. It writes an invitation to one worker, and gives it to the other. Workers have
 * no network, so that one has its server make the connections. The TLS session is between the two workers.
 *
 * The lanes of NCCL's connections are opened in the same way. There the invitation comes from another process. */
#pragma once

#include "link/admission.h"

enum { DIRECT_MOST_LANES = 8, DIRECT_PROBLEM_SIZE = 400 };

/* What a worker asks of its server. */
struct direct_request {
    char server[sizeof(struct net_name){0}.text + 2]; /* padded so that the claims are aligned */
    uint32_t count;
    struct lane_claim claims[DIRECT_MOST_LANES];
};

struct direct_invitation {
    struct direct_request request;
    uint8_t secret[PROTOCOL_SECRET_SIZE]; /* for the lanes' TLS. It opens nothing else. */
};

enum { DIRECT_PASS_SECRET_SIZE = 16 };

/* An invitation to one of NCCL's connections, made small enough for NCCL to carry. */
struct direct_pass {
    char server[72];
    uint32_t connection;
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    uint8_t proof[PROTOCOL_PROOF_SIZE]; /* of the claim */
    uint8_t secret[DIRECT_PASS_SECRET_SIZE];
};

/* The last packet on the channel that answers a request. Each packet before it is one byte with a connection. */
struct direct_outcome {
    char problem[DIRECT_PROBLEM_SIZE]; /* a sentence without its full stop; empty after a success */
};

/* The key of the lanes that the worker with this index of server opens to the ticket's worker. */
bool direct_derive_secret(const uint8_t ticket_secret[PROTOCOL_SECRET_SIZE], uint64_t guest,
                          uint8_t out[PROTOCOL_SECRET_SIZE]);

/* The secret of that connection's pass, and then zeros. */
bool direct_derive_network_secret(const uint8_t ticket_secret[PROTOCOL_SECRET_SIZE], uint32_t connection,
                                  uint8_t out[PROTOCOL_SECRET_SIZE]);

/* What every server that has this key gives its workers. It does not reveal the key. */
bool direct_derive_shared_secret(const struct key *key, uint8_t out[PROTOCOL_SECRET_SIZE]);

/* Turns a pass's secret into the key of its lanes. NCCL carries the pass in the clear, so that must not be enough. */
bool direct_bind_secret(const uint8_t shared[PROTOCOL_SECRET_SIZE], uint8_t secret[PROTOCOL_SECRET_SIZE]);

/* The claim that a pass stands for. */
struct lane_claim direct_pass_claim(const struct direct_pass *pass);

/* Writes the invitation to `count` lanes that a pass stands for. Any bytes make a pass. */
void direct_read_pass(const struct direct_pass *pass, unsigned count, struct direct_invitation *out);

/* For the server: makes the request's connections, and answers on the channel. The other server gets a claim only once
 * it has proven `key`. It blocks, for a few seconds at most. */
void direct_dial(const struct direct_request *request, const struct key *key, int channel);

/* For the server: answers with a refusal. */
void direct_refuse(int channel, const char *problem);

/* For the invited worker: reads the server's answer, and makes a lane of each connection. After a failure there are no
 * lanes, and `outcome` says why. */
bool direct_join(const struct direct_invitation *invitation, int channel, struct lane *lanes[DIRECT_MOST_LANES],
                 struct direct_outcome *outcome);

/* Makes a lane of one connection, which it takes over. */
int direct_secure(int fd, const uint8_t secret[PROTOCOL_SECRET_SIZE], bool accepting, struct lane **out);
