#include "client/memory/update.h"

#include "base/log.h"
#include "base/map.h"
#include "client/memory/early.h"
#include "client/memory/pointer_scan.h"
#include "client/rpc/parking.h"
#include "client/rpc/sender.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "mirror/pause.h"

#include <errno.h>
#include <sys/param.h>

enum { SETTLING_SCANS = 2, PART_LINES = 16 << 10, KEEP_SIZE = 1 << 20 };

/* A change that the worker may not have stored yet. */
struct sent_line {
    uint64_t address, changed, frame;
};

static struct map awaited; /* for each line with words that streams wait for, a mask of their bytes */

void update_fail(uint64_t conflict, CUresult error)
{
    if (conflict)
        session_abort("the program and the device both changed the memory at %#lx at the same time. That cannot work "
                      "across a network, even with atomics. Let one side wait for the other.",
                      conflict);
    else
        session_abort("host memory could not be kept the same as the device sees it (%s). See the server's log.",
                      wire_error_name(error) ? wire_error_name(error) : "an unknown error");
}

/* Stops the program's other threads, and says once if that is not possible. */
static bool try_pause(void)
{
    static atomic_flag said;
    int error = pause_begin();
    if (error && !atomic_flag_test_and_set(&said))
        log_warn(
            "cannot stop the program's threads with ptrace (%s), so a thread that polls host memory may see a flag "
            "before its data. Detach any debugger, or allow ptrace.",
            strerror(-error));
    stats_add(STAT_PAUSES, !error);
    return !error;
}

/* ---- Sending */

bool update_note_awaited(struct span word)
{
    uint64_t line = round_down(word.start, LINE_SIZE);
    return !line || map_put(&awaited, line, map_get(&awaited, line) | region_mask(word, line));
}

static void set_awaited_words_aside(struct exchange *exchange)
{
    struct lines *found = &exchange->mirror.found;
    for (struct line *line = found->items; awaited.count && line < found->items + found->count; line++) {
        struct line word = *line;
        word.address |= LINE_RELEASES;
        word.changed &= map_get(&awaited, line->address);
        line->changed &= ~word.changed;
        lines_append(&exchange->releasing, &word, word.changed != 0);
    }
}

static void send_frame(struct exchange *exchange, unsigned flags, const struct line *lines, size_t count)
{
    uint64_t frame = exchange->frames_sent + 1;
    for (const struct line *line = lines; line < lines + count; line++) {
        pointer_scan(line->bytes, LINE_SIZE, MATCH_DATA);
        struct sent_line sent = {line_address(line), line->changed, frame};
        buffer_append(&exchange->unacknowledged, &sent, exchange->filling ? 0 : sizeof sent);
    }
    early_before_update();
    sender_send_aside(exchange->remote, SIDE_MIRROR, flags, lines, count * sizeof *lines);
    exchange->frames_sent = frame;
}

static void send_found(struct exchange *exchange, bool last)
{
    struct lines *found = &exchange->mirror.found;
    if (!exchange->filling)
        set_awaited_words_aside(exchange);
    if (last) {
        lines_append(found, exchange->releasing.items, exchange->releasing.count);
        lines_clear(&exchange->releasing);
    }
    if (found->failed || exchange->releasing.failed || exchange->unacknowledged.failed) {
        session_lose(exchange->remote, -ENOMEM);
        return;
    }
    /* Each part of a new region is an update by itself, so that the worker need not hold them all. */
    unsigned flags = exchange->filling ? UPDATE_LAST | UPDATE_UNOBSERVED : 0;
    size_t done = 0;
    for (; found->count - done > PART_LINES; done += PART_LINES)
        send_frame(exchange, flags, found->items + done, PART_LINES);
    send_frame(exchange, last ? flags | UPDATE_LAST : flags, found->items + done, found->count - done);
    lines_clear(found);
    exchange->update_is_open = !last && !exchange->filling;
}

static void send_part(struct mirror *mirror)
{
    send_found((struct exchange *)mirror, false);
}

static bool finish_update(struct exchange *exchange)
{
    bool any = exchange->update_is_open || exchange->mirror.found.count || exchange->mirror.found.failed;
    if (any)
        send_found(exchange, true);
    return any;
}

void update_init(struct exchange *exchange, struct remote *remote)
{
    *exchange = (struct exchange){.mirror.send_part = send_part, .remote = remote};
}

/* Scans until a scan finds nothing, or else once more with the other threads stopped. */
static void settle(struct mirror *mirror, enum mirror_scope scope)
{
    for (int scans = 0; scans < SETTLING_SCANS; scans++)
        if (!mirror_scan(mirror, scope))
            return;
    mirror->others_stopped = try_pause();
    mirror_scan(mirror, scope);
    if (mirror->others_stopped)
        pause_end();
    mirror->others_stopped = false;
}

bool update_send(struct exchange *exchange, enum mirror_scope scope)
{
    struct mirror *mirror = &exchange->mirror;
    /* One scan is consistent if nobody else can write. Another process can write foreign memory. Finding that out costs
     * a system call, which only pays where a second scan would cost more. */
    bool alone = scope != MIRROR_SMALL && mirror->large_count && !mirror->foreign_count && parking_hold_if_alone();
    bool changed = mirror_scan(mirror, scope);
    if (alone)
        parking_release();
    else if (changed)
        settle(mirror, scope == MIRROR_SMALL ? MIRROR_OWNED : scope);
    return finish_update(exchange);
}

void update_send_new(struct exchange *exchange, struct region *region)
{
    exchange->filling = true;
    mirror_scan_region(&exchange->mirror, region);
    finish_update(exchange);
    exchange->filling = false;
}

/* ---- Receiving */

static void forget_acknowledged(struct buffer *list, uint64_t frames)
{
    const struct sent_line *sent = (const struct sent_line *)list->bytes;
    size_t count = list->size / sizeof *sent, known = 0;
    while (known < count && sent[known].frame <= frames)
        known++;
    list->size = (count - known) * sizeof *sent;
    if (known && list->size)
        memmove(list->bytes, sent + known, list->size);
    else if (!list->size)
        buffer_reset(list, KEEP_SIZE);
}

/* The address of a byte that both sides changed in updates that crossed on the link, or 0. Neither side's twin shows
 * such a conflict. */
static uint64_t find_crossing(struct exchange *exchange)
{
    const struct sent_line *sent = (const struct sent_line *)exchange->unacknowledged.bytes;
    struct map changes = {0};
    for (size_t i = 0; exchange->incoming.count && i < exchange->unacknowledged.size / sizeof *sent; i++)
        if (sent[i].changed &&
            !map_put(&changes, sent[i].address, map_get(&changes, sent[i].address) | sent[i].changed))
            session_lose(exchange->remote, -ENOMEM);
    uint64_t conflict = 0;
    for (size_t i = 0; changes.count && !conflict && i < exchange->incoming.count; i++) {
        const struct line *line = &exchange->incoming.items[i];
        uint64_t both = line_address(line) ? line->changed & map_get(&changes, line_address(line)) : 0;
        conflict = both ? line_address(line) + __builtin_ctzll(both) : 0;
    }
    map_fini(&changes);
    return conflict;
}

/* Makes the incoming lines visible to the program at one instant. */
static uint64_t apply_incoming(struct exchange *exchange, bool unobserved)
{
    struct lines *lines = &exchange->incoming;
    bool plain = unobserved || lines_are_one_word(lines);
    /* Another process may map registered memory too, and cannot be stopped. */
    bool sorted = !plain && exchange->mirror.foreign_count;
    if (sorted)
        lines_put_flags_last(lines);
    bool alone = !plain && parking_hold_if_alone(), paused = !plain && !alone && try_pause();
    if (!plain && !sorted && !alone && !paused)
        lines_put_flags_last(lines);
    uint64_t conflict = mirror_apply(&exchange->mirror, lines->items, lines->count);
    if (alone)
        parking_release();
    if (paused)
        pause_end();
    return conflict;
}

void update_take(struct exchange *exchange, const struct frame *frame)
{
    const struct line *lines = (const struct line *)(frame + 1);
    for (const struct line *line = lines; line < lines + frame->size / sizeof *lines; line++) {
        struct region *region = mirror_find(&exchange->mirror, line_address(line));
        const struct block *block = region ? region_block(region, line_address(line)) : NULL;
        if (block && block->state == BLOCK_ARRIVING)
            mirror_apply_to_twin(region, line);
        else
            lines_append(&exchange->incoming, line, 1);
    }
    if (!(frame->subject & UPDATE_LAST))
        return;
    forget_acknowledged(&exchange->unacknowledged, frame->detail);
    uint64_t conflict = find_crossing(exchange);
    if (!conflict)
        conflict = apply_incoming(exchange, frame->subject & UPDATE_UNOBSERVED);
    if (conflict)
        update_fail(conflict, CUDA_SUCCESS);
    if (exchange->incoming.failed)
        session_lose(exchange->remote, -ENOMEM);
    lines_clear(&exchange->incoming);
}
