#include "worker/profile/tracer.h"

#include "base/log.h"
#include "profile/clock.h"
#include "profile/cupti.h"
#include "worker/core/driver.h"
#include "worker/profile/records.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* CUPTI keeps a buffer until all its work has finished, so small ones come back sooner. */
enum { BUFFER_SIZE = 256 << 10, MOST_BUFFERS = 256, MOST_CALLS = 1 << 18 };

#define CUPTI_FUNCTIONS(X)                                                                                             \
    X(Subscribe, void **, cupti_subscriber *, void *)                                                                  \
    X(EnableCallback, uint32_t, void *, uint32_t, uint32_t)                                                            \
    X(GetTimestamp, uint64_t *)                                                                                        \
    X(ActivityRegisterCallbacks, cupti_buffer_request *, cupti_buffer_return *)                                        \
    X(ActivityEnable, uint32_t)                                                                                        \
    X(ActivityDisable, uint32_t)                                                                                       \
    X(ActivityFlushAll, uint32_t)                                                                                      \
    X(ActivityGetNextRecord, uint8_t *, size_t, void **)                                                               \
    X(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *)

static struct {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    CUPTI_FUNCTIONS(DECLARE)
} cupti;

/* CUPTI's numbers for the driver's functions through which a worker gives work. */
static const uint32_t giving_work[] = {
    307, 652, 477, 117,           /* cuLaunchKernel, cuLaunchKernelEx, cuLaunchCooperativeKernel, cuLaunchGridAsync */
    514,                          /* cuGraphLaunch */
    306, 277, 279, 281, 291,      /* cuMemcpyAsync, and its forms HtoD, DtoH, DtoD and 3D */
    216, 218, 220, 222, 224, 226, /* cuMemset...Async */
};
static const uint32_t kinds[] = {CUPTI_KERNEL, CUPTI_COPY, CUPTI_PEER_COPY, CUPTI_MEMSET};

static void *subscriber;
static atomic_int buffers;
static _Thread_local const struct work_tag *attributed;

/* ---- CUPTI numbers each call of the driver's, and gives that number in the records of its work. */

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards these two */
static struct traced_call {
    int64_t number;
    struct work_tag tag;
} * calls; /* a ring of the newest, in the order of their numbers */
static uint64_t call_count;

/* CUPTI's numbers have 32 bits, and wrap. This is the one with those low bits that is nearest to the newest call's. */
static int64_t widen_locked(uint32_t correlation)
{
    int64_t newest = call_count ? calls[(call_count - 1) % MOST_CALLS].number : correlation;
    return newest + (int32_t)(correlation - (uint32_t)newest);
}

void tracer_attribute(const struct work_tag *tag)
{
    attributed = tag;
}

static void on_call(void *user, uint32_t domain, uint32_t callback_id, const void *data)
{
    (void)user, (void)callback_id;
    const struct cupti_callback *call = data;
    if (!attributed || domain != CUPTI_DRIVER || call->is_exit)
        return;
    pthread_mutex_lock(&lock);
    int64_t number = widen_locked(call->correlation);
    calls[call_count++ % MOST_CALLS] = (struct traced_call){number, *attributed};
    pthread_mutex_unlock(&lock);
}

/* Returns false for the worker's own work, and for a call that has left the ring. */
static bool find_tag(uint32_t correlation, struct work_tag *tag)
{
    pthread_mutex_lock(&lock);
    uint64_t oldest = call_count > MOST_CALLS ? call_count - MOST_CALLS : 0, low = oldest, high = call_count;
    int64_t number = widen_locked(correlation);
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (calls[middle % MOST_CALLS].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < call_count && calls[low % MOST_CALLS].number == number;
    if (found)
        *tag = calls[low % MOST_CALLS].tag;
    pthread_mutex_unlock(&lock);
    if (!found && oldest && low == oldest)
        records_drop(1);
    return found;
}

/* ---- Records */

/* What to add to CUPTI's times. The quickest of a few readings is the most exact. */
static int64_t clock_offset(void)
{
    int64_t offset = 0, quickest = INT64_MAX;
    for (int i = 0; i < 4; i++) {
        uint64_t theirs = 0;
        int64_t before = clock_now_ns();
        cupti.GetTimestamp(&theirs);
        int64_t taken = clock_now_ns() - before;
        if (taken < quickest) {
            quickest = taken;
            offset = before + taken / 2 - (int64_t)theirs;
        }
    }
    return offset;
}

/* Work that had not finished has no times. */
static void add(struct work_record *work, uint64_t start, uint64_t end, int64_t offset)
{
    work->head.start = (int64_t)start + offset;
    work->head.end = (int64_t)end + offset;
    if (start && end >= start)
        records_add(work);
    else
        records_drop(1);
}

static void take_kernel(const struct cupti_kernel *kernel, int64_t offset)
{
    struct work_record work = {.head.type = RECORD_KERNEL,
                               .static_shared = kernel->static_shared,
                               .dynamic_shared = kernel->dynamic_shared,
                               .registers = kernel->registers};
    if (!find_tag(kernel->correlation, &work.tag))
        return;
    work.head.name = kernel->name ? records_name(kernel->name) : 0;
    memcpy(work.grid, kernel->grid, sizeof work.grid);
    memcpy(work.block, kernel->block, sizeof work.block);
    add(&work, kernel->start, kernel->end, offset);
}

static void take_transfer(const struct cupti_transfer *transfer, int64_t offset)
{
    uint32_t correlation = transfer->kind == CUPTI_PEER_COPY ? ((const struct cupti_peer_copy *)transfer)->correlation
                                                             : transfer->correlation;
    struct work_record work = {.head.type = RECORD_COPY, .bytes = transfer->bytes};
    if (!find_tag(correlation, &work.tag))
        return;
    if (transfer->kind == CUPTI_MEMSET) {
        work.head.type = RECORD_MEMSET;
        work.value = transfer->value;
    } else if (!work.tag.from) { /* in a graph, so the client has not said */
        work.tag.from = transfer->from;
        work.tag.to = transfer->to;
    }
    add(&work, transfer->start, transfer->end, offset);
}

/* If it gets no buffer, CUPTI drops records and counts them. */
static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = buffers < MOST_BUFFERS ? calloc(1, BUFFER_SIZE) : NULL;
    *size = *buffer ? BUFFER_SIZE : 0;
    *most_records = 0;
    buffers += *buffer != NULL;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)size;
    int64_t offset = clock_offset();
    for (void *record = NULL; used && cupti.ActivityGetNextRecord(buffer, used, &record) == CUPTI_OK;) {
        uint32_t kind = *(const uint32_t *)record;
        if (kind == CUPTI_KERNEL)
            take_kernel(record, offset);
        else if (kind == CUPTI_COPY || kind == CUPTI_PEER_COPY || kind == CUPTI_MEMSET)
            take_transfer(record, offset);
    }
    size_t dropped = 0;
    if (cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_OK)
        records_drop(dropped);
    buffers -= buffer != NULL;
    free(buffer);
}

/* ---- Starting and stopping */

/* YONDER_CUPTI names the library, or "none". Otherwise it is the one for the driver's release of CUDA or the one
 * before, wherever the loader or a toolkit has it. The CPU device has none. */
static void *open_library(void)
{
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/extras/CUPTI/lib64/"};
    const char *named = getenv("YONDER_CUPTI");
    if (named && *named) {
        void *library = strcmp(named, "none") == 0 ? NULL : dlopen(named, RTLD_NOW);
        if (!library && strcmp(named, "none") != 0)
            log_warn("cannot load YONDER_CUPTI, so profiles are timed with events: %s.", dlerror());
        return library;
    }
    int version = 0;
    if (driver_pause_kernels || driver.cuDriverGetVersion(&version))
        return NULL;
    for (int major = version / 1000; major >= version / 1000 - 1; major--) {
        for (size_t i = 0; i < COUNT(folders); i++) {
            char path[80];
            snprintf(path, sizeof path, "%slibcupti.so.%d", folders[i], major);
            void *library = dlopen(path, RTLD_NOW);
            if (library)
                return library;
        }
    }
    return NULL;
}

static bool succeeds(int result)
{
    if (result)
        log_warn("CUPTI fails with error %d, so profiles are timed with events. Set YONDER_CUPTI to a libcupti.so that "
                 "is no newer than the driver.",
                 result);
    return !result;
}

static bool load(void)
{
    void *library = open_library();
#define FIND(name, ...) (cupti.name = dlsym(library, "cupti" #name)) &&
    return library && CUPTI_FUNCTIONS(FIND)(calls = calloc(MOST_CALLS, sizeof *calls)) &&
           succeeds(cupti.Subscribe(&subscriber, on_call, NULL)) &&
           succeeds(cupti.ActivityRegisterCallbacks(give_buffer, take_buffer));
}

/* Returns the first error. */
static int enable(bool on)
{
    int error = 0;
    for (size_t i = 0; i < COUNT(giving_work); i++) {
        int result = cupti.EnableCallback(on, subscriber, CUPTI_DRIVER, giving_work[i]);
        error = error ? error : result;
    }
    for (size_t i = 0; i < COUNT(kinds); i++) {
        int result = on ? cupti.ActivityEnable(kinds[i]) : cupti.ActivityDisable(kinds[i]);
        error = error ? error : result;
    }
    return error;
}

bool tracer_start(void)
{
    static bool tried, usable;
    if (!tried)
        usable = load();
    tried = true;
    if (usable && !(usable = succeeds(enable(true))))
        enable(false);
    return usable;
}

void tracer_gather(bool last)
{
    if (last)
        enable(false);
    cupti.ActivityFlushAll(last ? CUPTI_FORCE_FLUSH : 0);
}
