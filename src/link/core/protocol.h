/* What client, server and worker say to one another before calls flow. docs/protocol.md describes it. */
#pragma once

#include "link/core/grant.h"
#include "link/core/limits.h"

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structures are sent as they lie in memory");

/* Raise the link version when this file changes in a way that an older peer would misread, and the call version when
 * the calls do. Each is raised at most once between releases. */
enum { PROTOCOL_LINK_VERSION = 2, PROTOCOL_CALL_VERSION = 2 };

enum { PROTOCOL_DEFAULT_PORT = 8308, PROTOCOL_MAX_LANES = 32, PROTOCOL_SECRET_SIZE = 32, PROTOCOL_MAX_MESSAGE = 1024 };

enum { PROTOCOL_TICKET_SIZE = 16, PROTOCOL_TOKEN_SIZE = 16, PROTOCOL_PROOF_SIZE = 16 };

/* In a lane's TLS handshake this stands in place of a tenant's name, and the key is the ticket's secret. */
#define PROTOCOL_LANE_IDENTITY "lane"

/* In the order of the --transport option. */
enum transport { TRANSPORT_AUTO, TRANSPORT_TCP, TRANSPORT_SHM, TRANSPORT_RDMA };

enum purpose { PURPOSE_ADMISSION = 1, PURPOSE_LANE = 2 };

enum verdict {
    VERDICT_OK = 0,
    VERDICT_VERSION = 1,
    VERDICT_BAD_TICKET = 2,
    VERDICT_NO_DEVICE = 3,
    VERDICT_FULL = 4,
    VERDICT_NO_WORKER = 5,
    VERDICT_MUST_ENCRYPT = 6,
    VERDICT_BAD_REQUEST = 7,
    VERDICT_NO_LEASE = 8,
    VERDICT_MOVED = 9, /* the lease is now at the server that `reason` names */
};

/* The first bytes from either end of every connection, in the clear. No version may change this layout. */
struct hello {
    char magic[6];
    uint16_t link_version;
    uint16_t call_version;
    uint16_t code; /* a purpose from the client, a verdict from the server */
};

/* Follows the hello of a lane, in the clear. An observer can read the ticket, so the claim ends with a proof: an HMAC
 * of the other fields under the ticket's secret. */
struct lane_claim {
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    uint32_t attempt; /* rises with each claim to this index, so that none can be replayed */
    uint8_t index;
    uint8_t transport;
    uint8_t unencrypted;
    uint8_t resumable; /* if set, the worker answers in the clear with its own count of bytes received, as 8 bytes */
    uint64_t received; /* how many bytes the client has had on this lane's earlier connections */
    uint8_t proof[PROTOCOL_PROOF_SIZE];
};

/* The index of the connection that carries the acknowledgements of all resumable lanes. */
enum { PROTOCOL_ACK_CHANNEL = PROTOCOL_MAX_LANES };

/* A claim with this index opens nothing. It tells the server that the client has finished with the ticket. */
enum { PROTOCOL_GOODBYE = PROTOCOL_ACK_CHANNEL + 1 };

/* A claim with this index opens a direct lane, of which a worker may have several; see link/direct.h. Its `received` is
 * the index of the server whose worker is invited. */
enum { PROTOCOL_DIRECT = PROTOCOL_GOODBYE + 1 };

/* A claim with this index opens a lane of the NCCL connection whose number is its `received`. All the lanes of that
 * connection make the same claim, so its `attempt` means nothing. The worker bounds how often it is heard. */
enum { PROTOCOL_NETWORK = PROTOCOL_DIRECT + 1 };

/* A sender is never more than the window ahead of the last acknowledgement. The window has room for the two blocks that
 * a bulk lane has under way, and for what has been read but is not yet due to be acknowledged. On a long link the
 * sender doubles it, up to the largest. */
enum { PROTOCOL_WINDOW = 3 << 20, PROTOCOL_LARGEST_WINDOW = 12 << 20, PROTOCOL_ACKNOWLEDGE_EVERY = 896 << 10 };

struct acknowledgement {
    uint64_t index, received;
};

/* Sent in place of an acknowledgement, it says that the sender is leaving: the next end of a connection is the end of
 * the link. Without it, any end is an outage. Only those who know the ticket's secret can make it. */
struct goodbye {
    uint8_t proof[PROTOCOL_PROOF_SIZE];
};

static_assert(sizeof(struct goodbye) == sizeof(struct acknowledgement), "they share one stream, which has no framing");

/* Messages inside TLS start with their size. A reader ignores what follows the fields that it knows. */

enum request_kind {
    REQUEST_CONTROL = 0,
    REQUEST_CUDA = 1,
    REQUEST_NVML = 2,
    REQUEST_PROBE = 3,
    REQUEST_REASON = 4, /* why the worker whose ticket is in `lease` has gone: the reply's `reason`, or empty */
};

/* Devices of one server, by their numbers there, in the order in which a program sees them. */
struct device_list {
    uint8_t count;
    uint8_t numbers[LINK_MAX_DEVICES];
};

struct admission_request {
    uint16_t size;
    uint8_t kind;
    uint8_t unencrypted;
    uint8_t leased; /* if not set, the process gets a lease of its own: on `devices`, or if that is empty on all that
                       the tenant may have */
    struct device_list devices;
    uint8_t lease[PROTOCOL_TOKEN_SIZE];
    uint8_t server_index; /* which of the process's links this is; each has an address window of its own */
    uint8_t cold; /* the program sets variables that the driver reads in cuInit, so a warm worker cannot serve it */
};

struct admission_reply {
    uint16_t size;
    uint16_t verdict;
    uint32_t transports; /* bit n: transport n is offered */
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    char shm_socket[108]; /* a path, or "@" and an abstract name */
    char reason[256];     /* with VERDICT_NO_LEASE: the rest of a sentence that starts with the server's name */
};

/* After a REQUEST_CONTROL each end sends JSON objects, one a line. These limit a line of the client's and of the
 * server's. */
enum { PROTOCOL_MAX_QUESTION = 4096, PROTOCOL_MAX_ANSWER = 64 << 20 };

static_assert(sizeof(struct hello) == 12 && sizeof(struct lane_claim) == 48 && sizeof(struct admission_request) == 56 &&
                  sizeof(struct admission_reply) == 420,
              "the layout is part of the protocol");

/* The server's first packet to a worker, sent with the descriptor of the lease's account. Later packets are checked
 * claims, each with its connection, or one of the single bytes below. */
struct assignment {
    struct link_grant grant;
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    uint8_t network_secret[PROTOCOL_SECRET_SIZE]; /* the same for all workers under its lease's key, on any server */
    uint32_t slot;
    uint32_t grace_s;
    /* If set, the next packet brings the adoption socket, on which the worker listens once its server has gone. Whoever
     * sends the ticket's secret there is the new server, and gets the account's descriptor in return. */
    uint32_t adoptable;
};

/* Packets of one byte between server and worker. */
enum {
    PROTOCOL_CLIENT_GONE = 1,    /* from either of them */
    PROTOCOL_LEASE_RELEASED = 2, /* from the server: the job is over, so an outage is not worth the grace period */
    PROTOCOL_MOVE = 3,           /* from the server, with the descriptor of a channel; see link/move.h */
    PROTOCOL_DIALING = 4,        /* the same, in answer to a direct_request; see link/direct.h */
};

struct hello hello_make(unsigned code);

/* Whether these first `size` bytes could be the start of a hello. */
bool hello_is_ours(const void *bytes, size_t size);

bool hello_is_compatible(const struct hello *hello);

/* The start of an HMAC-SHA-256. Returns false if memory is short. */
bool protocol_prove(const uint8_t *key, size_t key_size, const void *bytes, size_t size,
                    uint8_t proof[PROTOCOL_PROOF_SIZE]);

enum link_end { LINK_END_CLIENT, LINK_END_WORKER };

bool goodbye_make(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end sender, struct goodbye *out);

void claim_sign(struct lane_claim *claim, const uint8_t secret[PROTOCOL_SECRET_SIZE]);
bool claim_is_signed(const struct lane_claim *claim, const uint8_t secret[PROTOCOL_SECRET_SIZE]);
