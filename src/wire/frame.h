/* Frames: what the lanes carry. All numbers are little-endian, and all values here are frozen. */
#pragma once

#include "base/buffer.h"

enum {
    LANE_COMMAND,
    LANE_SIDE,
    LANE_FIRST_BULK,
    LANE_MOST_BULK = 8,
    LANE_MOVE = LANE_FIRST_BULK + LANE_MOST_BULK,
    LANE_PEER,    /* not the client's, but that of the worker whose place this one takes */
    LANE_NETWORK, /* see wire/network.h */
};

enum {
    FRAME_ALIGNMENT = 8,
    FRAME_LIMIT = 1 << 30,
    /* Copies up to this size travel on the command lane, larger ones in blocks on the bulk lanes. */
    INLINE_UPLOAD_LIMIT = 1 << 20,
    INLINE_DOWNLOAD_LIMIT = 256 << 10,
    BLOCK_LIMIT = 2 << 20,
    UPLOAD_PIECE_LIMIT = 1 << 20,
};

/* `size` bytes follow, and then zeros up to the alignment. */
struct frame {
    uint32_t size;
    uint16_t type;
    uint16_t flags;
    uint64_t subject;
    uint64_t detail;
};

/* On the command lane, a frame to the worker is a call. Its type is the opcode, its subject the calling thread's
 * context, and its detail the tag for the reply, or 0 if none is wanted. */
enum frame_flags {
    FRAME_STRICT = 1, /* the calling thread's capture mode forbids unsafe calls now */
    FRAME_TAGGED = 2, /* its work is to be timed, and its bytes end with a work_tag of profile/record.h */
};

enum { FRAME_TAG_SIZE = 16 };

/* The size of a call's arguments. */
static inline size_t frame_call_size(const struct frame *frame)
{
    return frame->flags & FRAME_TAGGED && frame->size >= FRAME_TAG_SIZE ? frame->size - FRAME_TAG_SIZE : frame->size;
}

/* On the command lane, to the client. */
enum message_type {
    MESSAGE_REPLY,       /* tag, result; the outputs follow */
    MESSAGE_FAILED,      /* context, opcode << 32 | result: a posted call failed */
    MESSAGE_FORGET,      /* handle: it ended with its owner */
    MESSAGE_EVENT_DONE,  /* event, sequence */
    MESSAGE_STREAM_DONE, /* stream, sequence */
    MESSAGE_DATA,        /* transfer; all its bytes follow */
    MESSAGE_CANCELLED,   /* transfer: the rest of it will never move */
    MESSAGE_MIRROR,      /* update_flags, how many SIDE_MIRROR frames had been stored; changed lines follow */
    MESSAGE_CALLBACK,    /* token, status << 32 | ticket; no answer is wanted for ticket 0 */
    MESSAGE_OUTPUT,      /* 1 or 2: what kernels printed on that standard stream follows */
    MESSAGE_LOG,         /* level: a message of the driver's log follows */
    MESSAGE_CROWDED, /* stream, 1 or 0: it has a long backlog, so nothing more is to be posted to it; or no longer */
    MESSAGE_MIRROR_FAILED, /* the address of a word that both sides changed at once; or 0, and the driver's error */
    MESSAGE_BLOCKS_BEGIN,  /* address, size: the lines that follow for these blocks are changes from zeros */
    MESSAGE_BLOCKS_END,    /* address, size: they are complete */
    MESSAGE_CONTEXT_DONE,  /* context, sequence: all its work up to that is done */
    MESSAGE_SENT,     /* transfer: its blocks are all on their way, and later messages must wait until they have come */
    MESSAGE_MAPPED,   /* size: a chunk of ydMapCovered has left the reserve as it was */
    MESSAGE_UNMAPPED, /* the oldest chunk of ydUnmapChunk is gone */
    MESSAGE_MOVE,     /* the client is to open the move lane. It comes once from a worker. */
    /* For direct copies. A peer is another worker of the process, named by its server's index. */
    MESSAGE_FORWARD,     /* peer; a frame of direct_type follows, for the client to pass on */
    MESSAGE_LANE_LOST,   /* peer, how many direct lanes to it are left */
    MESSAGE_COPY_FAILED, /* copy, error */
};

/* On the move lane. The worker leads, and the client answers only the first. */
enum move_type {
    MOVE_PREPARE,    /* attempt; a move_target follows: connect to it. The answer's detail is 1 if that has worked. */
    MOVE_HOLD_CALLS, /* attempt: send ydPause with that number, and then no more calls */
    MOVE_HOLD_SIDE,  /* attempt, count: once that many messages are handled, do the same with SIDE_PAUSE */
    MOVE_RELEASE,    /* go on sending */
    MOVE_SWITCH,     /* go on with the target */
    MOVE_CANCEL,     /* go on, and drop the target. With a detail of 1, calls are to wait for the GPU no longer. */
};

/* On the side lane, to the worker. It carries what must not queue behind calls. */
enum side_type {
    SIDE_RETURNED,    /* ticket: the host function has run */
    SIDE_MIRROR,      /* update_flags; changed lines follow */
    SIDE_GATE,        /* gate: it is open */
    SIDE_REVOKE,      /* epoch: as ydRevokeGuesses */
    SIDE_LOAD_BLOCKS, /* address; a 64-bit size follows: send these blocks of paged memory, and keep them mirrored */
    SIDE_DROP_BLOCKS, /* the same: stop mirroring them */
    SIDE_PAUSE,       /* attempt: see MOVE_HOLD_SIDE */
    SIDE_NEEDS_HOME,  /* opcode: this call waits until the process is back on its GPU; see wire/roaming.h */
    SIDE_FORWARD,     /* peer; what it has sent with MESSAGE_FORWARD follows */
    SIDE_REPEAT,      /* peer: frames to and from it may have been lost */
    SIDE_ABANDON,     /* copy: one of its ends has failed */
};

/* Between two workers, on a direct lane or through the client, with no padding. The subject is a copy's number, and the
 * detail the offset of one of its blocks. */
enum direct_type {
    DIRECT_ASK,     /* the target has room for it */
    DIRECT_BLOCK,   /* its bytes follow */
    DIRECT_CONFIRM, /* the target has it */
};

/* What ydMirror is given. */
enum mirror_kind {
    MIRROR_PINNED, /* or registered */
    MIRROR_SLOT,   /* pinned, with the addresses of address_slot to itself */
    MIRROR_MANAGED,
    MIRROR_PAGED,    /* managed, and mirrored only in the blocks that the client asks for */
    MIRROR_PAGEABLE, /* for a graph's copies */
    MIRROR_SHARED,   /* pinned, and the same pages at both ends */
    MIRROR_DETACHED, /* pinned, and never compared: the worker's copy is the one that counts */
    MIRROR_MAPPED,   /* virtual memory on the host, which only ydMirrorMapping gives */
};

/* An update of mirrored memory is one or more frames of lines; see mirror/mirror.h. */
enum update_flags {
    UPDATE_LAST = 1,       /* this frame completes it */
    UPDATE_UNOBSERVED = 2, /* it fills a region that the other side cannot be reading yet */
};

/* On a bulk lane the worker asks, and the client answers with one byte: 1 if the transfer was known. The block's bytes
 * follow the request to store it, and the answer to a fetch. BLOCK_STREAM is a store that gets no answer.
 * BLOCK_DUE only says that another request will probably come within BLOCK_DUE_US. */
struct block_request {
    uint64_t transfer;
    uint64_t offset;
    uint64_t after; /* how many frames of the command lane the client must have handled first */
    uint32_t size;
    enum { BLOCK_FETCH, BLOCK_STORE, BLOCK_STREAM, BLOCK_DUE } action;
};

enum { BLOCK_DUE_US = 500 };

static inline size_t frame_extent(const struct frame *frame)
{
    return sizeof *frame + round_up(frame->size, FRAME_ALIGNMENT);
}

static inline void frame_append(struct buffer *buffer, struct frame frame, const void *bytes)
{
    buffer_append(buffer, &frame, sizeof frame);
    buffer_append(buffer, bytes, frame.size);
    buffer_align(buffer, FRAME_ALIGNMENT);
}
