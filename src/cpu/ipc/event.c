#include "cpu/ipc/event.h"

#include "cpu/core/wait_value.h"
#include "cpu/ipc/handle.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 4095 };

/* The shared memory. Records on different streams finish in any order, so each stores its number in a slot of its own,
 * the number modulo SLOTS. */
struct records {
    _Atomic uint64_t latest;
    uint64_t ended[SLOTS];
};

struct shared_event {
    unsigned references;
    int fd;         /* -1 in the processes that opened it */
    uint64_t known; /* the number of the record that this process's task for the event waits for */
    struct records *records;
};

static CUresult map_records(int fd, struct shared_event **shared)
{
    *shared = malloc(sizeof **shared);
    void *records =
        *shared ? mmap(NULL, sizeof(struct records), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (records == MAP_FAILED) {
        free(*shared);
        *shared = NULL;
        return CUDA_ERROR_MAP_FAILED;
    }
    **shared = (struct shared_event){.references = 1, .fd = -1, .records = records};
    return CUDA_SUCCESS;
}

void shared_event_release(struct shared_event *shared)
{
    if (!shared || --shared->references)
        return;
    if (shared->fd >= 0)
        close(shared->fd);
    munmap(shared->records, sizeof *shared->records);
    free(shared);
}

struct record_work {
    struct work work;
    struct shared_event *shared;
    uint64_t number;
};

static uint64_t *slot_of(const struct shared_event *shared, uint64_t number)
{
    return &shared->records->ended[number % SLOTS];
}

/* The acquire load pairs with the release store in store_end, which may be in another process. */
static bool has_ended(const struct shared_event *shared, uint64_t number)
{
    return __atomic_load_n(slot_of(shared, number), __ATOMIC_ACQUIRE) >= number;
}

static bool store_end(struct work *work)
{
    const struct record_work *record = (struct record_work *)work;
    if (!has_ended(record->shared, record->number))
        __atomic_store_n(slot_of(record->shared, record->number), record->number, __ATOMIC_RELEASE);
    return true;
}

static CUresult wait_for_end(struct work *work, CUcontext context)
{
    const struct record_work *record = (struct record_work *)work;
    wait_value_poll(
        &(CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                  .address = address_of(slot_of(record->shared, record->number)),
                                                  .value64 = record->number}},
        context);
    return CUDA_SUCCESS;
}

static void fini_record(struct work *work)
{
    shared_event_release(((struct record_work *)work)->shared);
}

/* Returns NULL for lack of memory. */
static struct task *submit_record(struct shared_event *shared, CUcontext context, const struct work_class *class,
                                  uint64_t number, struct task *after)
{
    struct record_work *record = work_create(sizeof *record, class, CU_GRAPH_NODE_TYPE_EMPTY);
    if (!record)
        return NULL;
    record->shared = shared;
    record->shared->references++;
    record->number = number;
    struct task *task = task_submit(context, &record->work, &after, 1);
    work_release(&record->work);
    if (task)
        shared->known = number;
    return task;
}

CUresult shared_event_publish(struct shared_event *shared, CUcontext context, struct task *recorded)
{
    static const struct work_class class = {.try_run = store_end, .fini = fini_record, .runs_after_errors = true};
    if (!shared || !recorded)
        return CUDA_SUCCESS;
    struct task *task = submit_record(shared, context, &class, ++shared->records->latest, recorded);
    CUresult result = task ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    task_release(task);
    return result;
}

CUresult shared_event_refresh(struct shared_event *shared, CUcontext context, struct task **recorded)
{
    static const struct work_class class = {.run = wait_for_end, .fini = fini_record, .only_waits = true};
    if (!shared)
        return CUDA_SUCCESS;
    uint64_t latest = shared->records->latest;
    if (has_ended(shared, latest)) {
        task_assign(recorded, NULL);
    } else if (latest != shared->known) {
        struct task *task = submit_record(shared, context, &class, latest, NULL);
        if (!task)
            return CUDA_ERROR_OUT_OF_MEMORY;
        task_assign(recorded, task);
        task_release(task);
    }
    return CUDA_SUCCESS;
}

CUresult shared_event_create(struct shared_event **shared)
{
    int fd = ipc_create_file(sizeof(struct records));
    if (fd < 0)
        return CUDA_ERROR_MAP_FAILED;
    CUresult result = map_records(fd, shared);
    if (result == CUDA_SUCCESS)
        (*shared)->fd = fd;
    else
        close(fd);
    return result;
}

CUresult shared_event_export(const struct shared_event *shared, CUipcEventHandle *handle)
{
    return ipc_handle_create(IPC_EVENT, shared->fd, sizeof(struct records), handle->reserved);
}

CUresult shared_event_open(const CUipcEventHandle *handle, struct shared_event **shared)
{
    int fd;
    size_t size = sizeof(struct records);
    TRY(ipc_handle_open(IPC_EVENT, handle->reserved, &fd, &size));
    CUresult result = map_records(fd, shared);
    close(fd);
    return result;
}
