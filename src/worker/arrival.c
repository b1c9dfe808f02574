#include "worker/arrival.h"

#include "account/roam.h"
#include "base/log.h"
#include "worker/addresses/fillers.h"
#include "worker/addresses/graph_fillers.h"
#include "worker/core/outbox.h"
#include "worker/execute.h"
#include "worker/journal/graph_memory.h"
#include "worker/journal/recorder.h"
#include "worker/journal/rules.h"
#include "worker/memory/arena.h"
#include "worker/memory/swap.h"
#include "worker/move/handover.h"
#include "worker/move/heap.h"
#include "worker/move/kernels.h"
#include "worker/move/peer.h"
#include "worker/move/survey.h"
#include "worker/queue/claims.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct arrival {
    struct lane *peer;
    struct buffer body, key, arrays;
    struct image *image;
    struct survey survey;
    struct graph_fillers graph_fillers;
    uint64_t heap_context; /* whose heap was located last */
    struct heap_place heap;
};

/* What the source still sends is read and dropped. Closing with bytes unread could cost it the refusal. */
__attribute__((format(printf, 2, 3))) static _Noreturn void refuse(struct arrival *arrival, const char *format, ...)
{
    char reason[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    log_info("a process cannot be moved here: %s.", reason);
    peer_send(arrival->peer, (struct peer_header){.type = PEER_REFUSAL, .size = strlen(reason)}, reason);
    for (struct peer_header header; !lane_receive_all(arrival->peer, &header, sizeof header) &&
                                    !peer_receive_body(arrival->peer, &header, &arrival->body);)
        continue;
    outbox_exit(-ESHUTDOWN);
}

static void check_link(int error)
{
    if (error)
        outbox_exit(error);
}

static void check_driver(struct arrival *arrival, CUresult result, const char *what)
{
    const char *name = wire_error_name(result);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        refuse(arrival, "the target has no room for its memory");
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU && account_roam_state() == ROAM_AWAY)
        refuse(arrival, "it has loaded code with no PTX, which the CPU device cannot run");
    if (result)
        refuse(arrival, "%s fails on the target with %s", what, name ? name : "an unknown error");
}

static void answer(struct arrival *arrival, const struct buffer *bytes)
{
    check_link(peer_send(arrival->peer, (struct peer_header){.type = PEER_ANSWER, .size = bytes->size}, bytes->bytes));
}

/* ---- Calls */

static struct frame *find_frame(const struct buffer *body)
{
    const struct replay_record *record = (const struct replay_record *)body->bytes;
    if (body->size < sizeof *record || record->token_size > body->size || record->token_size % FRAME_ALIGNMENT)
        outbox_exit(-EPROTO);
    size_t at = sizeof *record + record->picked_count * sizeof(uint64_t) + record->token_size;
    struct frame *frame = at + sizeof *frame <= body->size ? (struct frame *)(body->bytes + at) : NULL;
    if (!frame || at + frame_extent(frame) != body->size || frame->type >= OP_LIMIT || !wire_calls[frame->type].name ||
        rule_for(frame->type)->effect == EFFECT_NONE)
        outbox_exit(-EPROTO);
    return frame;
}

static void replay_call(struct arrival *arrival)
{
    struct frame *frame = find_frame(&arrival->body);
    const struct replay_record *record = (const struct replay_record *)arrival->body.bytes;
    const char *name = wire_calls[frame->type].name;
    struct replay replay = {record, arrival->image, {.result = CUDA_ERROR_OUT_OF_MEMORY}};
    struct job job;
    recorder_read(&job, frame, &replay);
    claims_observe(&job);
    struct fillers fillers;
    fillers_create(&fillers, &job, record->answer);
    graph_fillers_prepare(&arrival->graph_fillers, &job, record->answer);
    CUresult result = graph_memory_replay(&job, execute_run);
    while (!result && fillers_take_answer(&fillers, &job, record->answer))
        result = execute_run(&job);
    fillers_destroy(&fillers);
    if (result == JOB_DEFERRED || result == JOB_PAUSED)
        outbox_exit(-EPROTO);
    execute_finish(&job, result);
    image_release(arrival->image);
    arrival->image = NULL;
    if (frame->type == OP_ydUnmapChunk)
        arena_await_unmapped();
    if (replay.outcome.result && (frame->type == OP_ydImportChunk || frame->type == OP_cuIpcOpenEventHandle))
        refuse(arrival, "it has opened an IPC handle of another lease, or one that has been freed");
    if (replay.outcome.result != record->result)
        check_driver(arrival, replay.outcome.result ? replay.outcome.result : CUDA_ERROR_UNKNOWN, name);
    if (replay.outcome.answer != record->answer)
        refuse(arrival, "%s gives %#lx on the target, and gave %#lx", name, replay.outcome.answer, record->answer);
    if (replay.outcome.handles_hash != record->handles_hash || replay.outcome.picked_count != record->picked_count)
        refuse(arrival, "%s gives other objects on the target", name);
}

static void take_image(struct arrival *arrival)
{
    image_release(arrival->image);
    check_driver(arrival, image_create(arrival->body, &arrival->image), "loading its code");
    arrival->body = (struct buffer){0};
    contents_prepare(arrival->image);
}

/* A newer driver runs all that an older one does. */
static void compare_devices(struct arrival *arrival)
{
    struct buffer own = {0};
    if (account_roam_state() == ROAM_AWAY && arrival->body.size == sizeof(struct device_kind))
        peer_stand_in_for((const struct device_kind *)arrival->body.bytes);
    peer_list_devices(&own);
    if (own.size != arrival->body.size)
        refuse(arrival, "the target has another number of devices for it");
    const struct device_kind *here = (const void *)own.bytes, *there = (const void *)arrival->body.bytes;
    for (size_t i = 0; i < own.size / sizeof *here; i++) {
        if (memcmp(&here[i], &there[i], offsetof(struct device_kind, driver_version)) != 0)
            refuse(arrival, "the target's device is of another kind (%.64s with %d multiprocessors)", here[i].name,
                   here[i].processors);
        if (here[i].driver_version < there[i].driver_version)
            refuse(arrival, "the target has an older driver");
    }
    free(own.bytes);
    answer(arrival, &(struct buffer){0});
}

static void check_kernels(struct arrival *arrival)
{
    char reason[200];
    if (!kernels_accept(&arrival->body, reason, sizeof reason))
        refuse(arrival, "%s", reason);
}

/* ---- Memory */

static void compare_extents(struct arrival *arrival)
{
    const struct extent *wanted = (const struct extent *)arrival->body.bytes;
    size_t count = arrival->body.size / sizeof *wanted;
    for (size_t i = 0; i < count; i++)
        contents_open_mapping(&wanted[i]);
    arrival->arrays.size = 0;
    const char *obstacle = survey_list(&arrival->survey);
    if (obstacle || (obstacle = contents_list_arrays(&arrival->arrays)))
        refuse(arrival, "%s", obstacle);
    for (size_t i = 0; i < count && i < survey_count(&arrival->survey); i++)
        if (memcmp(survey_extent(&arrival->survey, i), &wanted[i], sizeof *wanted) != 0)
            refuse(arrival, "its memory at %#lx would lie elsewhere on the target, at %#lx", wanted[i].address,
                   survey_extent(&arrival->survey, i)->address);
    if (count != survey_count(&arrival->survey))
        refuse(arrival, "it would have other variables on the target");
    check_driver(arrival, survey_digest(&arrival->survey), "digesting its memory");
    answer(arrival, &arrival->survey.digests);
}

static void store_bytes(struct arrival *arrival, const struct peer_header *header)
{
    const struct survey *survey = &arrival->survey;
    const struct extent *extent =
        header->subject < survey_count(survey) ? survey_extent(survey, header->subject) : NULL;
    if (!extent || header->size > DIGEST_STAGING || header->size > extent->size ||
        header->address - extent->address > extent->size - header->size)
        outbox_exit(-EPROTO);
    struct digester *digester = survey_digester(survey, header->subject);
    check_link(lane_receive_all(arrival->peer, digester_staging(digester), header->size));
    check_driver(arrival, digester_write(digester, (struct span){header->address, header->size}), "writing its memory");
}

static void store_array(struct arrival *arrival, size_t index)
{
    const struct array_level *levels = (const struct array_level *)arrival->arrays.bytes;
    if (index >= arrival->arrays.size / sizeof *levels || array_level_size(&levels[index]) != arrival->body.size)
        refuse(arrival, "it would have other arrays on the target");
    check_driver(arrival, contents_copy_array(&levels[index], arrival->body.bytes, true), "writing an array");
}

/* ---- Kernels' heaps */

static void probe_heap(struct arrival *arrival, const struct peer_header *header)
{
    struct heap_probe probe;
    if (arrival->body.size != sizeof(uint64_t))
        outbox_exit(-EPROTO);
    check_driver(arrival, heap_make(header->subject, header->address), "making its kernels' heap");
    check_driver(arrival, heap_probe(header->subject, *(const uint64_t *)arrival->body.bytes, &probe),
                 "checking its kernels' heap");
    answer(arrival, &(struct buffer){.bytes = (uint8_t *)&probe, .size = sizeof probe});
}

static void locate_heap(struct arrival *arrival, uint64_t context)
{
    arrival->heap_context = context;
    check_driver(arrival, heap_locate(context, &arrival->heap), "finding its kernels' heap");
    answer(arrival, &(struct buffer){.bytes = (uint8_t *)&arrival->heap, .size = sizeof arrival->heap});
}

static void store_heap_bytes(struct arrival *arrival, const struct peer_header *header)
{
    const struct span piece = {header->address, header->size ? header->size : HEAP_PIECE};
    if (header->subject != arrival->heap_context || piece.size > HEAP_PIECE || (piece.start | piece.size) % 8 ||
        !(span_is_within(piece, arrival->heap.bytes) || span_is_within(piece, arrival->heap.heads)))
        outbox_exit(-EPROTO);
    struct digester *digester;
    check_driver(arrival, digester_for(header->subject, &digester), "writing its kernels' heap");
    if (header->size)
        memcpy(digester_staging(digester), arrival->body.bytes, piece.size);
    else
        memset(digester_staging(digester), 0, piece.size);
    check_driver(arrival, digester_write_hidden(digester, piece), "writing its kernels' heap");
}

/* ---- Messages */

static void take_key(struct arrival *arrival)
{
    if (arrival->body.size != DIGEST_KEY_SIZE || arrival->key.size)
        outbox_exit(-EPROTO);
    arrival->key = arrival->body;
    arrival->body = (struct buffer){0};
    digest_set_key(arrival->key.bytes);
}

static void take_state(struct arrival *arrival)
{
    const char *obstacle = handover_read(&arrival->body);
    if (obstacle)
        refuse(arrival, "%s", obstacle);
    answer(arrival, &(struct buffer){0});
}

/* A call may free what the last survey has listed. */
static void take(struct arrival *arrival, const struct peer_header *header)
{
    check_link(peer_receive_body(arrival->peer, header, &arrival->body));
    switch (header->type) {
    case PEER_KEY:
        take_key(arrival);
        break;
    case PEER_IMAGE:
        take_image(arrival);
        break;
    case PEER_CALL:
        arrival->survey.extents.size = arrival->arrays.size = arrival->heap_context = 0;
        replay_call(arrival);
        break;
    case PEER_DEVICES:
        compare_devices(arrival);
        break;
    case PEER_KERNELS:
        check_kernels(arrival);
        break;
    case PEER_EXTENTS:
        compare_extents(arrival);
        break;
    case PEER_ARRAY:
        store_array(arrival, header->subject);
        break;
    case PEER_HEAP_PROBE:
        probe_heap(arrival, header);
        break;
    case PEER_HEAP_PLACE:
        locate_heap(arrival, header->subject);
        break;
    case PEER_HEAP_BYTES:
        store_heap_bytes(arrival, header);
        break;
    case PEER_STATE:
        take_state(arrival);
        break;
    default:
        outbox_exit(-EPROTO);
    }
}

void arrival_serve(struct lane *peer)
{
    struct arrival arrival = {.peer = peer};
    outbox_mute(0);
    for (struct peer_header header = {0}; header.type != PEER_STATE;) {
        check_link(lane_receive_all(peer, &header, sizeof header));
        swap_bring_back();
        if (header.type == PEER_BYTES)
            store_bytes(&arrival, &header);
        else
            take(&arrival, &header);
    }
    digest_set_key(NULL);
    graph_fillers_fini(&arrival.graph_fillers);
    survey_fini(&arrival.survey);
    free(arrival.body.bytes);
    free(arrival.key.bytes);
    free(arrival.arrays.bytes);
}
