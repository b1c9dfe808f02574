/* The one codec. Arguments are 64-bit slots. A request holds them in order: a scalar or handle as its slot, a pointer
 * as a count (all ones for null) and, if it is an input, its items. Items are copied whole, and are followed by
 * whatever their own pointers lead to. A reply holds the outputs likewise; after a failure, only those that were inputs
 * too. */
#pragma once

#include "wire/call.h"

/* What one end does with the values that do not cross as they are. */
struct codec {
    /* Sees each handle, and may change it. */
    void (*handle)(struct codec *codec, enum handle_kind kind, uint64_t *value);
    /* For replies: returns a lasting copy of what an output points to. */
    void *(*keep)(struct codec *codec, const void *bytes, size_t size);
    bool malformed; /* sticky */
};

/* A request as the worker holds it. Its inputs stay in the bytes that it was read from. */
struct request {
    const struct wire_call *call;
    uint64_t arguments[CALL_MOST_PARAMETERS];
    uint64_t handles[CALL_MOST_PARAMETERS]; /* as the client names them: by value, or to be created */
    uint64_t counts[CALL_MOST_PARAMETERS];
    void *outputs[CALL_MOST_PARAMETERS];
    _Alignas(64) uint8_t room[1024]; /* for small outputs */
    size_t room_used;
};

/* A handle to be created is written as 0, so that equal requests have equal bytes. `new_at` receives its offset. */
void codec_write_request(struct codec *codec, const struct wire_call *call, const uint64_t *arguments,
                         struct buffer *out, size_t *new_at);

/* Changes `bytes`, which are aligned to 8. The request needs request_fini even if it is malformed. */
void codec_read_request(struct codec *codec, const struct wire_call *call, void *bytes, size_t size,
                        struct request *request);
void request_fini(struct request *request);

void codec_write_reply(struct codec *codec, const struct request *request, CUresult result, struct buffer *out);

/* Changes `bytes`, and stores the outputs through `arguments`. */
void codec_read_reply(struct codec *codec, const struct wire_call *call, const uint64_t *arguments, CUresult result,
                      void *bytes, size_t size);

/* Calls `codec->handle` for each handle among a request's arguments, and in the first item that each input points
 * to. */
void codec_visit_handles(struct codec *codec, const struct wire_call *call, const uint64_t *arguments);
