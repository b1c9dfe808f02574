#include "cpu/ipc/handle.h"

#include "cpu/core/context.h"
#include "cpu/core/region.h"
#include "cpu/ipc/fd_passing.h"
#include "cpu/stream/memop.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARED_MEMORY = 0x6d637079, SHARED_EVENT = 0x65637079, SLOTS = 4095 };

struct handle {
    uint32_t kind;
    pid_t owner;
    struct voucher voucher;
    uint64_t size;
};

static_assert(sizeof(struct handle) <= CU_IPC_HANDLE_SIZE, "it travels in CUDA's handles");

/* Records are numbered. Those on different streams end in any order, so each reports in a slot of its own. */
struct records {
    _Atomic uint64_t latest;
    uint64_t ended[SLOTS];
};

struct shared_event {
    unsigned references;
    int fd;         /* -1 in the processes that opened it */
    uint64_t known; /* the record that the event's task stands for */
    struct records *records;
};

static int create_file(size_t size)
{
    int fd = memfd_create("yonder-ipc", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static CUresult name_file(uint32_t kind, int fd, size_t size, char bytes[CU_IPC_HANDLE_SIZE])
{
    struct voucher voucher;
    if (!lending_offer(fd, &voucher))
        return CUDA_ERROR_MAP_FAILED;
    memset(bytes, 0, CU_IPC_HANDLE_SIZE);
    memcpy(bytes, &(struct handle){kind, getpid(), voucher, size}, sizeof(struct handle));
    return CUDA_SUCCESS;
}

/* On success the caller closes `fd`. */
static CUresult open_file(uint32_t kind, const char *bytes, int *fd, size_t *size)
{
    struct handle handle;
    memcpy(&handle, bytes, sizeof handle);
    REQUIRE(handle.kind == kind && handle.size && (kind != SHARED_EVENT || handle.size == sizeof(struct records)));
    if (handle.owner == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    *size = handle.size;
    *fd = lending_redeem(&handle.voucher);
    struct stat about;
    if (*fd >= 0 && fstat(*fd, &about) == 0 && (uint64_t)about.st_size >= handle.size)
        return CUDA_SUCCESS;
    if (*fd >= 0)
        close(*fd);
    return CUDA_ERROR_INVALID_HANDLE;
}

/* ---- Memory */

static bool map_over(struct region *region, int fd)
{
    return mmap(pointer_of(region->base), region->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                0) != MAP_FAILED;
}

/* Allocations start as private memory, which gets huge pages and needs no descriptor. */
static CUresult move_to_file(struct region *region)
{
    int fd = create_file(region->mapped_bytes);
    if (fd < 0)
        return CUDA_ERROR_MAP_FAILED;
    size_t copied = 0;
    for (ssize_t step = 1; copied < region->size && step > 0; copied += step > 0 ? (size_t)step : 0)
        step = write(fd, pointer_of(region->base + copied), region->size - copied);
    if (copied < region->size || !map_over(region, fd)) {
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->file = fd;
    return CUDA_SUCCESS;
}

static CUresult find_shareable(CUdeviceptr address, struct region **region)
{
    *region = region_find(address);
    REQUIRE(*region && (*region)->kind == REGION_DEVICE);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    CONTEXT_ENTER();
    REQUIRE(handle);
    struct region *region;
    TRY(find_shareable(address, &region));
    if (region->file < 0)
        TRY(context_drain(region->context)); /* a kernel's writes during the move would be lost */
    TRY(find_shareable(address, &region));   /* the lock was released */
    if (region->file < 0)
        TRY(move_to_file(region));
    return name_file(SHARED_MEMORY, region->file, region->size, handle->reserved);
}

static CUresult import(CUcontext context, int fd, size_t size, struct region **region)
{
    struct stat about;
    if (fstat(fd, &about) != 0)
        return CUDA_ERROR_MAP_FAILED;
    *region = region_find_imported(context, about.st_ino);
    if (*region)
        return CUDA_SUCCESS;
    TRY(region_allocate(context, REGION_IMPORTED, size, region));
    if (!map_over(*region, fd)) {
        region_destroy(*region);
        return CUDA_ERROR_MAP_FAILED;
    }
    (*region)->inode = about.st_ino;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(address && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    int fd;
    size_t size;
    struct region *region;
    TRY(open_file(SHARED_MEMORY, handle.reserved, &fd, &size));
    CUresult result = import(context, fd, size, &region);
    close(fd);
    TRY(result);
    region->openings++;
    *address = region->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    CONTEXT_ENTER();
    TRY(context_drain(context));
    struct region *region = region_find(address);
    REQUIRE(region && region->kind == REGION_IMPORTED && region->base == address);
    if (--region->openings == 0)
        region_destroy(region);
    return CUDA_SUCCESS;
}

/* ---- Events */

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

static void shared_release(struct shared_event *shared)
{
    if (!shared || --shared->references)
        return;
    if (shared->fd >= 0)
        close(shared->fd);
    munmap(shared->records, sizeof *shared->records);
    free(shared);
}

void ipc_event_close(CUevent event)
{
    shared_release(event->shared);
    event->shared = NULL;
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

/* Pairs with the store in announce_end. */
static bool has_ended(const struct shared_event *shared, uint64_t number)
{
    return __atomic_load_n(slot_of(shared, number), __ATOMIC_ACQUIRE) >= number;
}

static bool announce_end(struct work *work)
{
    const struct record_work *record = (struct record_work *)work;
    if (!has_ended(record->shared, record->number))
        __atomic_store_n(slot_of(record->shared, record->number), record->number, __ATOMIC_RELEASE);
    return true;
}

static CUresult await_end(struct work *work, CUcontext context)
{
    const struct record_work *record = (struct record_work *)work;
    memop_poll(&(CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                         .address = address_of(slot_of(record->shared, record->number)),
                                                         .value64 = record->number}},
               context);
    return CUDA_SUCCESS;
}

static void fini_record(struct work *work)
{
    shared_release(((struct record_work *)work)->shared);
}

/* Returns NULL for lack of memory. */
static struct task *submit_record(CUevent event, const struct work_class *class, uint64_t number, struct task *after)
{
    struct record_work *record = work_create(sizeof *record, class, CU_GRAPH_NODE_TYPE_EMPTY);
    if (!record)
        return NULL;
    record->shared = event->shared;
    record->shared->references++;
    record->number = number;
    struct task *task = task_submit(event->context, &record->work, &after, 1);
    work_release(&record->work);
    if (task)
        event->shared->known = number;
    return task;
}

CUresult ipc_event_publish(CUevent event)
{
    static const struct work_class class = {.try_run = announce_end, .fini = fini_record, .runs_after_errors = true};
    if (!event->shared || !event->task)
        return CUDA_SUCCESS;
    struct task *task = submit_record(event, &class, ++event->shared->records->latest, event->task);
    CUresult result = task ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    task_release(task);
    return result;
}

CUresult ipc_event_refresh(CUevent event)
{
    static const struct work_class class = {.run = await_end, .fini = fini_record, .only_waits = true};
    if (!event->shared)
        return CUDA_SUCCESS;
    uint64_t latest = event->shared->records->latest;
    if (has_ended(event->shared, latest)) {
        task_assign(&event->task, NULL);
    } else if (latest != event->shared->known) {
        struct task *task = submit_record(event, &class, latest, NULL);
        if (!task)
            return CUDA_ERROR_OUT_OF_MEMORY;
        task_assign(&event->task, task);
        task_release(task);
    }
    return CUDA_SUCCESS;
}

static CUresult share(CUevent event)
{
    int fd = create_file(sizeof(struct records));
    if (fd < 0)
        return CUDA_ERROR_MAP_FAILED;
    CUresult result = map_records(fd, &event->shared);
    if (result != CUDA_SUCCESS) {
        close(fd);
        return result;
    }
    event->shared->fd = fd;
    return ipc_event_publish(event);
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
    DRIVER_ENTER();
    if (!object_is(event, OBJECT_EVENT) || !(event->flags & CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(handle);
    if (!event->shared)
        TRY(share(event));
    return name_file(SHARED_EVENT, event->shared->fd, sizeof(struct records), handle->reserved);
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
    CONTEXT_ENTER();
    REQUIRE(event);
    int fd;
    size_t size;
    struct shared_event *shared;
    TRY(open_file(SHARED_EVENT, handle.reserved, &fd, &size));
    CUresult result = map_records(fd, &shared);
    close(fd);
    if (result == CUDA_SUCCESS)
        result = event_create(context, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, event);
    if (result == CUDA_SUCCESS)
        (*event)->shared = shared;
    else
        shared_release(shared);
    return result;
}
