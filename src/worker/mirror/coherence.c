#include "worker/mirror/coherence.h"

#include "base/pace.h"
#include "mirror/mirror.h"
#include "mirror/pump.h"
#include "worker/core/activity.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/mirror/access.h"
#include "worker/mirror/apply.h"
#include "worker/mirror/device_region.h"
#include "worker/transfer/inline_copy.h"

#include <errno.h>

enum {
    LARGE_MANAGED = 2 << 20, /* smaller regions are compared sooner by the processor than by a kernel */

    SETTLING_SCANS = 3,

    PART_LINES = 16 << 10,
    UNACKNOWLEDGED_LINES = 16 << 10,
    PUMP_DOZE_US = 50000,
};

static const struct span EVERYWHERE = {0, 1ULL << 63};

static void send_part(struct mirror *unused);

static atomic_bool active;

/* The pump sleeps under this lock, and callback threads ask it to collect for them. */
static pthread_mutex_t pump_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pump_wanted = PTHREAD_COND_INITIALIZER, pump_answered = PTHREAD_COND_INITIALIZER;
static uint64_t requests, answers;
static atomic_bool dozing;

/* activity_count() at the last scan of an idle device. While that has not changed, nothing has been written since. */
static _Atomic uint64_t scanned_at;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows, and all of this folder's modules */
static struct mirror mirror = {.send_part = send_part};
static bool update_is_open; /* a part of an update has been sent, but not its last */
static uint64_t sent_lines;
static struct lines incoming;    /* the parts of the client's update that have come so far */
static uint64_t frames, applied; /* how many of the client's frames of lines have come, and have been stored */
static size_t unacknowledged;    /* lines that were stored since `applied` was last sent */

/* ---- Sending */

static void send_found(unsigned flags)
{
    if (mirror.found.failed)
        outbox_exit(-ENOMEM);
    /* The lines may hold a flag that says that a copy is done, so finished copies must reach the client first. */
    inline_copy_sweep();
    size_t left = mirror.found.count;
    sent_lines += left;
    const struct line *lines = mirror.found.items;
    for (; left > PART_LINES; left -= PART_LINES, lines += PART_LINES)
        outbox_put(MESSAGE_MIRROR, 0, applied, lines, PART_LINES * sizeof *lines);
    outbox_put(MESSAGE_MIRROR, flags, applied, lines, left * sizeof *lines);
    lines_clear(&mirror.found);
    update_is_open = !(flags & UPDATE_LAST);
    unacknowledged = update_is_open ? unacknowledged : 0;
}

static void send_part(struct mirror *unused)
{
    (void)unused;
    send_found(0);
}

/* Returns whether there was an update to finish. */
static bool finish_update(unsigned flags)
{
    bool any = update_is_open || mirror.found.count || mirror.found.failed;
    if (any)
        send_found(UPDATE_LAST | flags);
    return any;
}

/* An error that ends the context reaches the client with its next wait, like that of a kernel. */
static void report(CUresult result, uint64_t conflict)
{
    if (conflict || (result && !wire_error_is_sticky(result)))
        outbox_put(MESSAGE_MIRROR_FAILED, conflict, conflict ? CUDA_SUCCESS : result, NULL, 0);
}

/* ---- Scanning */

static void take_device_lines(const struct line *lines, size_t count)
{
    lines_append(&mirror.found, lines, count);
    if (mirror.found.count >= PART_LINES)
        send_found(0);
}

static void scan_host_paused(void *unused)
{
    (void)unused;
    mirror.others_stopped = true;
    mirror_scan(&mirror, MIRROR_ALL);
    mirror.others_stopped = false;
}

static CUresult scan_paused(struct engine *engine, void *unused)
{
    if (engine)
        return device_regions_scan(engine, EVERYWHERE, &(struct meanwhile){scan_host_paused, NULL}, take_device_lines);
    scan_host_paused(unused);
    return CUDA_SUCCESS;
}

/* While work runs, scans are repeated until one finds nothing. If they never settle, the last is made during a pause.
 * Regions in the GPU's memory are always scanned during one, and repeatedly too, since a pause does not stop copies. */
static CUresult scan_busy(void)
{
    bool changed = true;
    for (int scans = 0; changed && scans < SETTLING_SCANS; scans++)
        changed = mirror_scan(&mirror, MIRROR_ALL);
    CUresult result = CUDA_SUCCESS;
    for (int scans = device_regions_exist() ? SETTLING_SCANS : changed; !result && scans; scans--) {
        uint64_t before = sent_lines + mirror.found.count;
        result = access_paused(scan_paused, NULL);
        if (sent_lines + mirror.found.count == before)
            break;
    }
    return result;
}

/* Scans the regions that lie in `span`, in which no kernel writes now. */
static CUresult scan_quiet(struct span span, bool idle)
{
    struct region *region = mirror_find(&mirror, span.start);
    if (region)
        mirror_scan_region(&mirror, region);
    else if (!span.start)
        mirror_scan(&mirror, MIRROR_ALL);
    if (region || !device_regions_exist())
        return CUDA_SUCCESS;
    struct engine *engine;
    CUresult result = access_engine(idle, &engine);
    return result ? result : device_regions_scan(engine, span, NULL, take_device_lines);
}

/* Sends a consistent update, and returns whether there was one. `fresh` is memory that must be scanned even if no work
 * has run, or empty. */
static bool collect_locked(struct span fresh)
{
    CUresult result = CUDA_SUCCESS;
    if (access_lock_if_idle(device_regions_exist() ? ACCESS_PATIENCE_US : 0)) {
        uint64_t count = activity_count();
        if (count != scanned_at || fresh.size)
            result = scan_quiet(count != scanned_at ? EVERYWHERE : fresh, true);
        scanned_at = count;
        activity_unlock();
    } else {
        result = scan_busy();
    }
    report(result, 0);
    return finish_update(0);
}

void coherence_collect(void)
{
    if (!active)
        return;
    pthread_mutex_lock(&lock);
    collect_locked((struct span){0});
    pthread_mutex_unlock(&lock);
}

/* ---- The client's updates */

static void take_lines(const struct frame *frame)
{
    lines_append(&incoming, (const struct line *)(frame + 1), frame->size / sizeof(struct line));
    frames++;
    if (incoming.failed)
        outbox_exit(-ENOMEM);
    if (!(frame->subject & UPDATE_LAST))
        return;
    struct outcome outcome = apply_update(&mirror, &incoming, frame->subject & UPDATE_UNOBSERVED);
    report(outcome.result, outcome.conflict);
    applied = frames;
    /* The client remembers its lines until it knows that they were stored. */
    unacknowledged += incoming.count;
    lines_clear(&incoming);
    if (unacknowledged >= UNACKNOWLEDGED_LINES)
        send_found(UPDATE_LAST);
}

/* ---- Paging */

static void set_present(struct span blocks, bool present)
{
    struct region *region = mirror_find(&mirror, blocks.start);
    if (region && region->flags & REGION_PAGED && region_has_blocks(region->core, blocks))
        region_reset_blocks(region, blocks, present ? BLOCK_PRESENT : BLOCK_ABSENT);
    if (region || !device_regions_exist())
        return;
    bool idle = present && access_lock_if_idle(ACCESS_PATIENCE_US);
    struct engine *engine = NULL;
    CUresult result = present ? access_engine(idle, &engine) : CUDA_SUCCESS;
    report(result ? result : device_region_set_present(engine, blocks, present), 0);
    if (idle)
        activity_unlock();
}

/* Against a twin of zeros, an ordinary scan finds all that the blocks hold. */
static void send_blocks(struct span blocks)
{
    set_present(blocks, true);
    outbox_put(MESSAGE_BLOCKS_BEGIN, blocks.start, blocks.size, NULL, 0);
    collect_locked(blocks);
    outbox_put(MESSAGE_BLOCKS_END, blocks.start, blocks.size, NULL, 0);
}

void coherence_take(const struct frame *frame)
{
    struct span blocks = {frame->subject, frame->size == sizeof(uint64_t) ? *(const uint64_t *)(frame + 1) : 0};
    pthread_mutex_lock(&lock);
    if (frame->type == SIDE_MIRROR)
        take_lines(frame);
    else if (frame->type == SIDE_LOAD_BLOCKS)
        send_blocks(blocks);
    else
        set_present(blocks, false);
    pthread_mutex_unlock(&lock);
    outbox_flush();
}

/* ---- The pump */

bool coherence_is_active(void)
{
    return active;
}

/* This takes no lock, so the pump may miss it. The pump therefore never dozes for long. */
void coherence_note_work(void)
{
    if (dozing && active && atomic_exchange(&dozing, false))
        pthread_cond_signal(&pump_wanted);
}

void coherence_collect_for_callback(void)
{
    if (!active)
        return;
    pthread_mutex_lock(&pump_lock);
    uint64_t request = ++requests;
    pthread_cond_signal(&pump_wanted);
    while (answers < request)
        pthread_cond_wait(&pump_answered, &pump_lock);
    pthread_mutex_unlock(&pump_lock);
}

static int64_t pump_turn(struct pump *pump, bool requested)
{
    pthread_mutex_lock(&lock);
    bool full = pump_begin_turn(pump);
    bool changed = (requested || full || mirror_scan(&mirror, MIRROR_SMALL)) && collect_locked((struct span){0});
    int64_t nap = pump_end_turn(pump, changed);
    pthread_mutex_unlock(&lock);
    return nap;
}

static void *pump_main(void *unused)
{
    context_prepare_thread();
    struct pump pump = {0};
    for (int64_t nap = 0;;) {
        pthread_mutex_lock(&pump_lock);
        bool dozes = !active || activity_count() == scanned_at;
        dozing = dozes;
        if (requests == answers)
            pace_wait(&pump_wanted, &pump_lock, dozes ? PUMP_DOZE_US : nap);
        dozing = false;
        uint64_t request = requests;
        pthread_mutex_unlock(&pump_lock);
        if (dozes)
            pump_restart(&pump);
        nap = request != answers || (!dozes && active) ? pump_turn(&pump, request != answers)
                                                       : pace_nap_us(pump.changed_us);
        pthread_mutex_lock(&pump_lock);
        answers = request;
        pthread_cond_broadcast(&pump_answered);
        pthread_mutex_unlock(&pump_lock);
        outbox_flush();
    }
    return unused;
}

/* ---- Regions */

static bool start_pump_locked(void)
{
    static bool started;
    started = started || pace_start_thread("pump", pump_main, NULL) == 0;
    return started;
}

/* The program does not have the use of new managed or mapped memory yet, so its first bytes need no care. */
static void note_added_locked(struct span span, enum mirror_kind kind, bool idle)
{
    active = true;
    if (kind == MIRROR_MANAGED || kind == MIRROR_PAGED || kind == MIRROR_MAPPED) {
        report(scan_quiet(span, idle), 0);
        finish_update(UPDATE_UNOBSERVED);
    }
}

static bool insert_on_device(struct device_region *region, struct span span, enum mirror_kind kind)
{
    pthread_mutex_lock(&lock);
    bool idle = access_lock_if_idle(ACCESS_PATIENCE_US);
    struct engine *engine;
    bool added = access_engine(idle, &engine) == CUDA_SUCCESS && device_region_insert(engine, region);
    if (added)
        note_added_locked(span, kind, idle);
    if (idle)
        activity_unlock();
    pthread_mutex_unlock(&lock);
    return added;
}

bool coherence_add_on_device(CUcontext context, struct span span, enum mirror_kind kind)
{
    bool managed = kind == MIRROR_MANAGED || kind == MIRROR_PAGED;
    if (kind != MIRROR_SLOT && !(managed && span.size >= LARGE_MANAGED))
        return false;
    enum device_region_kind as = kind == MIRROR_PAGED ? DEVICE_REGION_PAGED
                                 : managed            ? DEVICE_REGION_MANAGED
                                                      : DEVICE_REGION_PINNED;
    pthread_mutex_lock(&lock);
    bool possible = start_pump_locked() && access_adopt_context(context);
    pthread_mutex_unlock(&lock);
    if (!possible)
        return false;
    CUcontext before = context_enter(context);
    struct device_region *region = device_region_create(span, as);
    bool added = region && insert_on_device(region, span, kind);
    if (!added)
        device_region_destroy(region);
    context_enter(before);
    return added;
}

bool coherence_add(struct span span, enum mirror_kind kind)
{
    static const unsigned flags[MIRROR_MAPPED + 1] = {[MIRROR_MANAGED] = REGION_MIGRATES,
                                                      [MIRROR_PAGED] = REGION_MIGRATES | REGION_PAGED,
                                                      [MIRROR_PAGEABLE] = REGION_BORROWED};
    pthread_mutex_lock(&lock);
    bool added = start_pump_locked() && mirror_add(&mirror, span, flags[kind]);
    if (added)
        note_added_locked(span, kind, false);
    pthread_mutex_unlock(&lock);
    return added;
}

void coherence_remove(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct device_region *region = device_region_take(address);
    mirror_remove(&mirror, address);
    active = spans_count(&mirror.regions) || device_regions_exist();
    pthread_mutex_unlock(&lock);
    device_region_destroy(region);
}

void coherence_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    access_drop_context(context);
    pthread_mutex_unlock(&lock);
}

/* ---- Moving */

bool coherence_hand_over(struct coherence_counts *out)
{
    pthread_mutex_lock(&lock);
    *out = (struct coherence_counts){frames, unacknowledged};
    bool is_whole = frames == applied;
    pthread_mutex_unlock(&lock);
    return is_whole;
}

void coherence_list_present(struct span span, struct buffer *blocks)
{
    pthread_mutex_lock(&lock);
    const struct region *region = mirror_find(&mirror, span.start);
    const struct span core = region_core(span);
    for (uint64_t at = core.start; at < span_end(&core); at += BLOCK_SIZE)
        if (region ? region_block(region, at)->state == BLOCK_PRESENT : device_region_is_present(at))
            buffer_append(blocks, &at, sizeof at);
    pthread_mutex_unlock(&lock);
}

/* A scan makes the twins equal to the regions, and what it finds goes nowhere. */
CUresult coherence_take_over(struct coherence_counts counts, const uint64_t *present, size_t present_count)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < present_count; i++)
        set_present((struct span){present[i], BLOCK_SIZE}, true);
    CUresult result = scan_quiet(EVERYWHERE, true);
    finish_update(0);
    frames = applied = counts.frames;
    unacknowledged = counts.unacknowledged;
    pthread_mutex_unlock(&lock);
    return result;
}
