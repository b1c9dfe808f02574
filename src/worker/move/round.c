#include "worker/move/round.h"

#include "base/pace.h"
#include "base/text.h"
#include "wire/roaming.h"
#include "worker/core/reading.h"
#include "worker/journal/recorder.h"
#include "worker/move/handover.h"
#include "worker/move/heap.h"
#include "worker/move/kernels.h"
#include "worker/move/peer.h"
#include "worker/move/standstill.h"
#include "worker/profile/timing.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>

enum { REPORT_EVERY_US = 100000, LAST_WORDS_US = 100000 };

bool round_fail(struct departure *departure, const char *format, ...)
{
    struct move_report *report = &departure->report;
    if (report->outcome == MOVE_FAILED)
        return false;
    report->outcome = MOVE_FAILED;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->reason, sizeof report->reason, format, arguments);
    va_end(arguments);
    return false;
}

static bool passes(struct departure *departure, const char *obstacle)
{
    departure->has_obstacle |= obstacle != NULL;
    return !obstacle || round_fail(departure, "%s", obstacle);
}

static bool succeeds(struct departure *departure, CUresult result)
{
    const char *name = wire_error_name(result);
    return !result || round_fail(departure, "its memory cannot be read (%s)", name ? name : "an unknown error");
}

/* The server ends a move that makes no progress, and sooner while the program is held. */
static void report_progress(struct departure *departure, bool at_once)
{
    if (!at_once && pace_now_us() - departure->reported_us < REPORT_EVERY_US)
        return;
    departure->reported_us = pace_now_us();
    struct move_report progress = departure->report;
    progress.outcome = MOVE_GOING_ON;
    send(departure->channel, &progress, sizeof progress, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void note_holding(struct departure *departure, bool is_holding)
{
    departure->report.is_holding = is_holding;
    report_progress(departure, true);
}

/* ---- Talking to the target */

static bool receive_answer(struct departure *departure)
{
    struct peer_header header;
    int error = lane_receive_all(departure->peer, &header, sizeof header);
    error = error ? error : peer_receive_body(departure->peer, &header, &departure->answer);
    if (error)
        return round_fail(departure, "the target's worker has gone (%s)", strerror(-error));
    report_progress(departure, false);
    if (header.type == PEER_ANSWER)
        return true;
    char reason[sizeof departure->report.reason];
    snprintf(reason, sizeof reason, "%.*s", (int)MIN(header.size, sizeof reason), (char *)departure->answer.bytes);
    return round_fail(departure, "%s", reason);
}

/* The target speaks out of turn only to refuse. */
static bool send_to_peer(struct departure *departure, struct peer_header header, const void *bytes)
{
    int error = peer_send(departure->peer, header, bytes);
    departure->report.bytes += header.size;
    report_progress(departure, false);
    if (error && lane_wait(departure->peer, LAST_WORDS_US))
        receive_answer(departure);
    return !error || round_fail(departure, "the target's worker has gone (%s)", strerror(-error));
}

static bool send_buffer(struct departure *departure, enum peer_type type, const struct buffer *buffer)
{
    if (buffer->failed)
        return round_fail(departure, "its worker ran out of host memory");
    return send_to_peer(departure, (struct peer_header){.type = type, .size = buffer->size}, buffer->bytes);
}

/* ---- The journal */

/* An address that a driver has chosen could not be had from the other, or again from this one on the way back. */
static bool can_go_away(struct departure *departure, const struct recorded_call *call)
{
    const struct frame *frame = (const struct frame *)(replay_token(call->record) + call->record->token_size);
    if (!roaming_carries(frame->type))
        return round_fail(departure, "it holds something from %s, which cannot be carried to the CPU device",
                          wire_calls[frame->type].name);
    return !call->image || !call->image->variables.size ||
           round_fail(departure, "its code has variables, such as %.80s, whose addresses the GPU's driver chooses",
                      (const char *)call->image->variables.bytes);
}

static bool send_call(struct departure *departure, const struct recorded_call *call)
{
    return (!call->image || passes(departure, contents_prepare(call->image))) &&
           (!departure->goes_away || can_go_away(departure, call)) &&
           (!call->image || send_buffer(departure, PEER_IMAGE, &call->image->bundle)) &&
           send_to_peer(departure, (struct peer_header){.type = PEER_CALL, .size = call->record_size}, call->record);
}

static bool send_new_calls(struct departure *departure)
{
    struct buffer list = {0};
    bool going = passes(departure, recorder_take(&list));
    const struct recorded_call **calls = (const struct recorded_call **)list.bytes;
    for (size_t i = 0; going && i < list.size / sizeof(struct recorded_call *); i++)
        going = send_call(departure, calls[i]);
    free(list.bytes);
    return going;
}

/* Lets the target catch up while the program runs, so that little is left for the standstill. */
static bool catch_up(struct departure *departure)
{
    struct buffer kinds = {0};
    peer_list_devices(&kinds);
    bool going = send_new_calls(departure) && send_buffer(departure, PEER_DEVICES, &kinds) && receive_answer(departure);
    free(kinds.bytes);
    return going;
}

bool round_begin_move(struct departure *departure)
{
    static uint8_t key[DIGEST_KEY_SIZE];
    for (ssize_t size = 0, got; size < DIGEST_KEY_SIZE; size += got)
        if ((got = getrandom(key + size, DIGEST_KEY_SIZE - size, 0)) < 0)
            return round_fail(departure, "its worker has no source of random numbers");
    digest_set_key(key);
    return send_to_peer(departure, (struct peer_header){.type = PEER_KEY, .size = sizeof key}, key) &&
           catch_up(departure);
}

/* ---- Memory */

static bool send_span(struct departure *departure, size_t index, struct span span)
{
    struct digester *digester = survey_digester(&departure->survey, index);
    for (struct span piece = {span.start, 0}; (piece.start += piece.size) < span_end(&span);) {
        piece.size = MIN(span_end(&span) - piece.start, DIGEST_STAGING);
        if (!reading_lock(piece))
            continue;
        /* A context that ends takes the staging memory with it, so that is copied before the lock is given up. */
        struct buffer *bytes = &departure->piece;
        bytes->size = 0;
        CUresult result = digester_read(digester, piece);
        buffer_append(bytes, digester_staging(digester), piece.size);
        reading_unlock();
        if (!succeeds(departure, bytes->failed ? CUDA_ERROR_OUT_OF_MEMORY : result) ||
            !send_to_peer(departure, (struct peer_header){PEER_BYTES, index, piece.start, piece.size}, bytes->bytes))
            return false;
    }
    return true;
}

static bool receive_digests(struct departure *departure)
{
    return receive_answer(departure) && (departure->answer.size == departure->survey.digests.size ||
                                         round_fail(departure, "the target has digested other memory"));
}

static bool send_changed_blocks(struct departure *departure)
{
    const struct survey *survey = &departure->survey;
    /* A refusal may replace the answer, but nothing is looked at after one. */
    const struct digest *own = (const struct digest *)survey->digests.bytes;
    const struct digest *other = (const struct digest *)departure->answer.bytes;
    for (size_t i = 0; i < survey_count(survey); i++) {
        const struct extent *extent = survey_extent(survey, i);
        struct span run = {extent->address, 0};
        for (uint64_t at = run.start; at < extent->address + extent->digested; at += DIGEST_BLOCK) {
            if (memcmp(own++, other++, sizeof *own) != 0) {
                run.size += DIGEST_BLOCK;
                continue;
            }
            if (!send_span(departure, i, run))
                return false;
            run = (struct span){at + DIGEST_BLOCK, 0};
        }
        if (!send_span(departure, i, run))
            return false;
    }
    return true;
}

static bool send_undigested(struct departure *departure)
{
    bool going = true;
    for (size_t i = 0; going && i < survey_count(&departure->survey); i++) {
        const struct extent *extent = survey_extent(&departure->survey, i);
        going =
            send_span(departure, i, (struct span){extent->address + extent->digested, extent->size - extent->digested});
    }
    return going;
}

static bool send_arrays(struct departure *departure, const struct buffer *list)
{
    const struct array_level *levels = (const struct array_level *)list->bytes;
    bool going = true;
    for (size_t i = 0; going && i < list->size / sizeof *levels; i++) {
        size_t size = array_level_size(&levels[i]);
        void *bytes = malloc(size);
        going = succeeds(departure, bytes ? contents_copy_array(&levels[i], bytes, false) : CUDA_ERROR_OUT_OF_MEMORY) &&
                send_to_peer(departure, (struct peer_header){PEER_ARRAY, i, 0, size}, bytes);
        free(bytes);
    }
    return going;
}

/* The target digests its memory once more, which checks all that it has been sent. */
static bool verify(struct departure *departure)
{
    const struct buffer *own = &departure->survey.digests;
    return send_buffer(departure, PEER_EXTENTS, &departure->survey.extents) && receive_digests(departure) &&
           (!own->size || memcmp(own->bytes, departure->answer.bytes, own->size) == 0 ||
            round_fail(departure, "its memory differs on the target after the copy"));
}

static bool hand_over(struct departure *departure)
{
    struct buffer state = {0};
    bool going = passes(departure, handover_write(&state)) && send_buffer(departure, PEER_STATE, &state) &&
                 receive_answer(departure);
    free(state.bytes);
    return going && (standstill_holds() || round_fail(departure, "its worker was not at rest"));
}

/* ---- Kernels' heaps */

static bool receive_struct(struct departure *departure, void *out, size_t size)
{
    if (!receive_answer(departure))
        return false;
    if (departure->answer.size != size)
        return round_fail(departure, "the target's answer has arrived damaged");
    memcpy(out, departure->answer.bytes, size);
    return true;
}

static bool probe_both(struct departure *departure, const struct object *context, uint64_t most, struct heap_probe *own,
                       struct heap_probe *other)
{
    const struct peer_header header = {PEER_HEAP_PROBE, context->entry.handle,
                                       heaps_find((CUcontext)context->raw).bytes.start, sizeof most};
    return send_to_peer(departure, header, &most) && succeeds(departure, heap_probe(header.subject, most, own)) &&
           receive_struct(departure, other, sizeof *other);
}

static bool send_hidden(struct departure *departure, uint64_t context, struct span from, uint64_t to)
{
    struct digester *digester;
    bool going = succeeds(departure, digester_for(context, &digester));
    for (uint64_t at = 0; going && at < from.size; at += HEAP_PIECE) {
        const struct span piece = {from.start + at, MIN(from.size - at, HEAP_PIECE)};
        const uint8_t *bytes = digester_staging(digester);
        if (!succeeds(departure, digester_read_hidden(digester, piece)))
            return false;
        bool is_zeros = piece.size == HEAP_PIECE && !*bytes && memcmp(bytes, bytes + 1, HEAP_PIECE - 1) == 0;
        going = send_to_peer(departure,
                             (struct peer_header){PEER_HEAP_BYTES, context, to + at, is_zeros ? 0 : piece.size}, bytes);
    }
    return going;
}

static bool copy_heap(struct departure *departure, uint64_t context)
{
    struct heap_place own = {0}, other = {0};
    if (!send_to_peer(departure, (struct peer_header){.type = PEER_HEAP_PLACE, .subject = context}, NULL) ||
        !succeeds(departure, heap_locate(context, &own)) || !receive_struct(departure, &other, sizeof other))
        return false;
    if (!own.heads.size || !other.heads.size)
        return round_fail(
            departure, "its kernels hold memory from malloc, and the driver's %s cannot be found on the %s",
            (own.heads.size ? other : own).bytes.size ? "lists" : "heap", own.heads.size ? "target" : "source");
    if (own.heads.size != other.heads.size || own.bytes.size != other.bytes.size)
        return round_fail(departure,
                          "its kernels hold memory from malloc, whose heap and lists take %lu and %lu bytes here but "
                          "%lu and %lu on the target",
                          own.bytes.size, own.heads.size, other.bytes.size, other.heads.size);
    if (own.bytes.start != other.bytes.start)
        return round_fail(departure,
                          "its kernels hold memory from malloc, whose heap at %#lx would lie at %#lx on the target",
                          own.bytes.start, other.bytes.start);
    return send_hidden(departure, context, own.bytes, other.bytes.start) &&
           send_hidden(departure, context, own.heads, other.heads.start);
}

/* A heap that gives the blocks which the target's new one gives is empty, so it may lie anywhere. */
static bool send_heap(struct departure *departure, const struct object *context)
{
    struct heap_probe own = {0}, other = {0};
    if (departure->goes_away)
        return passes(departure, "its kernels use malloc");
    if (!probe_both(departure, context, HEAP_BLOCKS_IF_EMPTY, &own, &other))
        return false;
    if (own.is_complete && other.is_complete && own.digest == other.digest)
        return true;
    if (!copy_heap(departure, context->entry.handle) || !probe_both(departure, context, UINT64_MAX, &own, &other))
        return false;
    if (!own.is_complete || !other.is_complete)
        return round_fail(departure, "its kernels hold so many blocks from malloc that their heap cannot be checked");
    return (own.first == other.first && own.digest == other.digest) ||
           round_fail(departure, "its kernels' malloc gives other blocks on the target after the copy");
}

static bool send_heaps(struct departure *departure)
{
    uint32_t cursor = 0;
    for (const struct object *context; (context = object_next_context(&cursor));)
        if (heap_is_made(context) && !send_heap(departure, context))
            return false;
    return true;
}

/* ---- Rounds */

/* In the first round the target compiles them, while the program goes on. */
static bool send_kernels(struct departure *departure)
{
    struct buffer list = {0};
    bool going = passes(departure, kernels_list(&list)) && send_buffer(departure, PEER_KERNELS, &list);
    free(list.bytes);
    return going;
}

static bool survey(struct departure *departure, struct buffer *arrays)
{
    const char *obstacle = timing_is_on()           ? "it is being profiled"
                           : standstill_has_fault() ? "a kernel has faulted"
                                                    : NULL;
    return passes(departure, obstacle) && send_new_calls(departure) &&
           (!departure->goes_away || send_kernels(departure)) && passes(departure, survey_list(&departure->survey)) &&
           passes(departure, contents_list_arrays(arrays)) &&
           send_buffer(departure, PEER_EXTENTS, &departure->survey.extents) &&
           succeeds(departure, survey_digest(&departure->survey));
}

void round_let_go(struct departure *departure)
{
    standstill_end(departure->client);
    note_holding(departure, false);
}

bool round_hold(struct departure *departure, int64_t patience_us)
{
    if (!catch_up(departure))
        return false;
    if (!standstill_begin(departure->client, patience_us)) {
        standstill_end(departure->client);
        departure->report.outcome = MOVE_BUSY;
        return false;
    }
    departure->report.still_since_us = standstill_since_us();
    note_holding(departure, true);
    return true;
}

void round_copy(struct departure *departure, bool is_last)
{
    reading_begin();
    struct buffer arrays = {0};
    bool going = survey(departure, &arrays);
    if (!is_last)
        round_let_go(departure);
    if (going && receive_digests(departure) && send_changed_blocks(departure) && is_last &&
        send_undigested(departure) && send_arrays(departure, &arrays) && verify(departure) && send_heaps(departure))
        hand_over(departure);
    free(arrays.bytes);
    reading_end();
}
