#include "client/cupti/activity.h"

#include "base/compat.h"
#include "client/cupti/buffers.h"
#include "client/cupti/numbers.h"
#include "client/profile/calls.h"
#include "client/profile/collector.h"
#include "profile/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define BIT(kind) (1ULL << (kind))
#define WORK_KINDS (BIT(CUPTI_KERNEL) | BIT(CUPTI_SERIAL_KERNEL) | BIT(CUPTI_COPY) | BIT(CUPTI_MEMSET))
#define CALL_KINDS (BIT(CUPTI_DRIVER_CALL) | BIT(CUPTI_RUNTIME_CALL) | BIT(CUPTI_EXTERNAL_ID))

/* These can be enabled, since XLA gives up if it cannot, but have no records. A copy between devices is reported as any
 * other copy, there is no overhead of CUPTI's in this process, and NVTX is not connected to it. */
#define EMPTY_KINDS (BIT(CUPTI_PEER_COPY) | BIT(CUPTI_OVERHEAD) | BIT(CUPTI_MARKER) | BIT(CUPTI_MARKER_DATA))

enum { ID_KINDS = 6, REMEMBERED_CALLS = 1 << 16, THREADS_BY_KERNEL_ID = 1 };

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER; /* held while the kinds change */
static _Atomic uint64_t kinds;
static atomic_bool left_out[CUPTI_RUNTIME + 1][NUMBERS_LIMIT];
static _Atomic uint32_t thread_naming;

/* Records of work come late. Their kinds are those that have been enabled at any time since the call with this id. */
static _Atomic uint64_t work_kinds;
static _Atomic uint32_t first_call;

/* ---- Clocks */

static uint64_t wall_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static uint64_t (*_Atomic their_clock)(void) = wall_clock;

/* The profiler's clock may count in any unit, as PyTorch's counts cycles. A time is converted along the line through
 * two readings of both clocks. The buffers' lock guards those. */
static struct reading {
    int64_t ours;
    uint64_t theirs;
} first_reading, last_reading;

static struct reading read_both(void)
{
    struct reading best = {0};
    int64_t quickest = INT64_MAX;
    for (int i = 0; i < 4; i++) {
        int64_t before = clock_now_ns();
        uint64_t theirs = their_clock();
        int64_t taken = clock_now_ns() - before;
        if (taken < quickest) {
            quickest = taken;
            best = (struct reading){before + taken / 2, theirs};
        }
    }
    return best;
}

static void restart_readings(void)
{
    buffers_lock();
    first_reading = last_reading = read_both();
    buffers_unlock();
}

static uint64_t convert_locked(int64_t time)
{
    if (time > last_reading.ours || last_reading.ours == first_reading.ours)
        last_reading = read_both();
    double rate = (double)(int64_t)(last_reading.theirs - first_reading.theirs) /
                  (double)(last_reading.ours - first_reading.ours);
    return last_reading.theirs + (uint64_t)(int64_t)((double)(time - last_reading.ours) * rate);
}

int activity_set_clock(uint64_t (*clock)(void))
{
    if (!clock)
        return CUPTI_BAD_PARAMETER;
    their_clock = clock;
    restart_readings();
    return CUPTI_OK;
}

int activity_read_clock(uint64_t *now)
{
    if (!now)
        return CUPTI_BAD_PARAMETER;
    *now = their_clock();
    return CUPTI_OK;
}

/* ---- External ids, by which PyTorch ties work to its operators. A thread has a stack of each kind. */

static _Thread_local struct buffer id_stacks[ID_KINDS];

/* The ids of recent calls, which the buffers' lock guards. PyTorch reads its buffers in no particular order, and needs
 * a call's ids before its work. So they are repeated if the work goes into another buffer. */
static struct call_ids {
    uint32_t call, buffer;
    uint32_t present; /* a bit for each kind */
    uint64_t ids[ID_KINDS];
} * remembered;

int activity_push_id(uint32_t kind, uint64_t id)
{
    if (!kind || kind >= ID_KINDS)
        return CUPTI_BAD_PARAMETER;
    void *top = buffer_extend(&id_stacks[kind], sizeof id);
    if (top)
        memcpy(top, &id, sizeof id);
    return top ? CUPTI_OK : CUPTI_NO_MEMORY;
}

static uint64_t top_id(uint32_t kind)
{
    return ((const uint64_t *)(id_stacks[kind].bytes + id_stacks[kind].size))[-1];
}

/* An empty stack has no memory, so a thread that ends leaves none behind. */
int activity_pop_id(uint32_t kind, uint64_t *id)
{
    if (!kind || kind >= ID_KINDS)
        return CUPTI_BAD_PARAMETER;
    if (!id_stacks[kind].size)
        return CUPTI_EMPTY;
    if (id)
        *id = top_id(kind);
    if (!(id_stacks[kind].size -= sizeof *id))
        buffer_reset(&id_stacks[kind], 0);
    return CUPTI_OK;
}

/* Adds the ids unless they are in the buffer that the next record will go into. */
static void add_ids_locked(struct call_ids *call)
{
    uint32_t buffer = buffers_keep_together(1 + __builtin_popcount(call->present));
    for (uint32_t kind = 1; call->buffer != buffer && kind < ID_KINDS; kind++)
        if (call->present & BIT(kind))
            buffers_add(&(struct cupti_external_id){CUPTI_EXTERNAL_ID, kind, call->ids[kind], call->call, 0},
                        sizeof(struct cupti_external_id));
    call->buffer = buffer;
}

static void note_ids(uint32_t call)
{
    struct call_ids ids = {.call = call};
    for (uint32_t kind = 1; kind < ID_KINDS; kind++) {
        if (id_stacks[kind].size) {
            ids.present |= BIT(kind);
            ids.ids[kind] = top_id(kind);
        }
    }
    if (!ids.present)
        return;
    buffers_lock();
    add_ids_locked(&ids);
    if (remembered || (remembered = calloc(REMEMBERED_CALLS, sizeof *remembered)))
        remembered[call % REMEMBERED_CALLS] = ids;
    buffers_unlock();
}

static void repeat_ids_locked(uint32_t call)
{
    struct call_ids *ids = remembered ? &remembered[call % REMEMBERED_CALLS] : NULL;
    if (ids && ids->call == call && ids->present)
        add_ids_locked(ids);
}

/* ---- Calls */

int activity_set_call(enum cupti_domain domain, uint32_t callback_id, bool enable)
{
    if (!callback_id || callback_id >= NUMBERS_LIMIT)
        return CUPTI_BAD_PARAMETER;
    left_out[domain][callback_id] = !enable;
    return CUPTI_OK;
}

int activity_set_thread_naming(uint32_t type)
{
    if (type > THREADS_BY_KERNEL_ID)
        return CUPTI_BAD_PARAMETER;
    thread_naming = type;
    return CUPTI_OK;
}

int activity_get_thread_naming(uint32_t *type)
{
    if (!type)
        return CUPTI_BAD_PARAMETER;
    *type = thread_naming;
    return CUPTI_OK;
}

/* The queries that the runtime makes within its own calls have no records on a local GPU either, and the rest would
 * cost more to record than to answer. The ids are added at once, since the work can be reported before the call
 * returns. */
void activity_enter(struct observed_call *call, uint32_t number)
{
    uint64_t enabled = kinds;
    if (!(enabled & CALL_KINDS) || call->is_query)
        return;
    uint32_t in_runtime = enabled & BIT(CUPTI_RUNTIME_CALL) ? numbers_of_runtime_call(call) : 0;
    if (in_runtime && !left_out[CUPTI_RUNTIME][in_runtime])
        call->record_kind = CUPTI_RUNTIME_CALL;
    else if (!in_runtime && number && enabled & BIT(CUPTI_DRIVER_CALL) && !left_out[CUPTI_DRIVER][number])
        call->record_kind = CUPTI_DRIVER_CALL;
    call->record_number = in_runtime ? in_runtime : number;
    if (enabled & BIT(CUPTI_EXTERNAL_ID))
        note_ids(call->id);
    call->record_start = their_clock();
}

/* These are asked once for each thread, since no call gets here in the child of a fork. */
static uint32_t name_thread(uint32_t *process)
{
    static _Thread_local uint32_t pid, tid;
    if (!tid) {
        pid = (uint32_t)getpid();
        tid = (uint32_t)gettid();
    }
    *process = pid;
    return thread_naming == THREADS_BY_KERNEL_ID ? tid : (uint32_t)pthread_self();
}

void activity_leave(const struct observed_call *call, CUresult result)
{
    if (!call->record_kind || !(kinds & BIT(call->record_kind)))
        return;
    struct cupti_call record = {call->record_kind, call->record_number,     call->record_start,
                                their_clock(),     .correlation = call->id, .result = result};
    record.thread = name_thread(&record.process);
    buffers_lock();
    repeat_ids_locked(call->id);
    buffers_add(&record, sizeof record);
    buffers_unlock();
}

/* ---- Work */

/* Without CUPTI on the server a graph is timed as a whole, and is reported as one kernel. */
static void add_kernel_locked(const struct work_record *work, const char *name, uint32_t kind)
{
    static int64_t grid_count;
    struct cupti_kernel kernel = {.kind = kind,
                                  .registers = (uint16_t)work->registers,
                                  .start = convert_locked(work->head.start),
                                  .end = convert_locked(work->head.end),
                                  .device = work->tag.device,
                                  .context = work->tag.context,
                                  .stream = work->tag.stream,
                                  .static_shared = work->static_shared,
                                  .dynamic_shared = work->dynamic_shared,
                                  .correlation = work->tag.call,
                                  .grid_id = ++grid_count,
                                  .name = work->head.type == RECORD_GRAPH ? "graph" : name};
    kernel.name = kernel.name ? kernel.name : "?";
    /* Profilers divide by these. */
    for (int i = 0; i < 3; i++) {
        kernel.grid[i] = work->grid[i] ? work->grid[i] : 1;
        kernel.block[i] = work->block[i] ? work->block[i] : 1;
    }
    buffers_add(&kernel, sizeof kernel);
}

/* CUPTI's CUpti_ActivityMemcpyKind. */
static uint8_t direction_of(const struct work_tag *tag)
{
    enum { HOST, DEVICE, ARRAY };
    static const uint8_t places[] = {[MEMORY_DEVICE] = DEVICE, [MEMORY_ARRAY] = ARRAY, [MEMORY_MANAGED] = DEVICE};
    static const uint8_t directions[3][3] = {[HOST] = {9, 1, 3}, [DEVICE] = {2, 8, 7}, [ARRAY] = {4, 6, 5}};
    bool known = tag->from && tag->to && tag->from <= MEMORY_MANAGED && tag->to <= MEMORY_MANAGED;
    return known ? directions[places[tag->from]][places[tag->to]] : 0;
}

static void add_transfer_locked(const struct work_record *work, uint32_t kind)
{
    struct cupti_transfer transfer = {.kind = kind,
                                      .bytes = work->bytes,
                                      .start = convert_locked(work->head.start),
                                      .end = convert_locked(work->head.end),
                                      .device = work->tag.device,
                                      .context = work->tag.context,
                                      .stream = work->tag.stream,
                                      .correlation = work->tag.call};
    if (kind == CUPTI_MEMSET) {
        transfer.value = work->value;
        transfer.memset_memory = MEMORY_DEVICE;
    } else {
        transfer.direction = direction_of(&work->tag);
        transfer.from = transfer.direction ? work->tag.from : 0;
        transfer.to = transfer.direction ? work->tag.to : 0;
    }
    buffers_add(&transfer, sizeof transfer);
}

static void take_work(const struct work_record *work, const char *name)
{
    uint32_t kernel = work_kinds & BIT(CUPTI_KERNEL) ? CUPTI_KERNEL : CUPTI_SERIAL_KERNEL;
    uint32_t kind = work->head.type == RECORD_COPY     ? CUPTI_COPY
                    : work->head.type == RECORD_MEMSET ? CUPTI_MEMSET
                                                       : kernel;
    if (work->head.type == RECORD_HELD || !(work_kinds & BIT(kind)) || (int32_t)(work->tag.call - first_call) < 0)
        return;
    buffers_lock();
    repeat_ids_locked(work->tag.call);
    if (kind == kernel)
        add_kernel_locked(work, name, kind);
    else
        add_transfer_locked(work, kind);
    buffers_unlock();
}

/* ---- Kinds */

static void change_kinds(uint64_t added, uint64_t removed)
{
    pthread_mutex_lock(&changing);
    bool timed = kinds & WORK_KINDS;
    kinds = (kinds | added) & ~removed;
    work_kinds = (timed ? work_kinds : 0) | (kinds & WORK_KINDS);
    if (!timed && work_kinds) {
        first_call = calls_next_id();
        restart_readings();
        collector_set_consumer(take_work);
    } else if (timed && !(kinds & WORK_KINDS)) {
        collector_set_consumer(NULL);
    }
    pthread_mutex_unlock(&changing);
}

int activity_set_kind(uint32_t kind, bool enable)
{
    if (kind >= 64 || !(BIT(kind) & (WORK_KINDS | CALL_KINDS | EMPTY_KINDS)))
        return enable ? CUPTI_UNSUPPORTED : CUPTI_OK;
    change_kinds(enable ? BIT(kind) : 0, enable ? 0 : BIT(kind));
    return CUPTI_OK;
}

void activity_reset(void)
{
    change_kinds(0, UINT64_MAX);
}

bool activity_is_wanted(void)
{
    return kinds & (WORK_KINDS | CALL_KINDS);
}
