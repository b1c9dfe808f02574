#include "worker/addresses/heaps.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>

/* Requests to the kernel module nvidia-uvm. */
enum { UVM_MAP_EXTERNAL_ALLOCATION = 33, UVM_FREE = 34, UVM_UNMAP_EXTERNAL = 66 };

#define LOW_ZONE ((struct span){8ULL << 30, 4ULL << 30})

/* A heap's mapping is up to this much larger than its limit, which is at least 4 MiB. */
enum { MOST_EXTRA = 2 * HEAPS_PAGE, LEAST_HEAP = 4 << 20 };

/* The heads are a table with a slot for each size of block. A slot holds 0, or a block's address, shifted left, with
 * twice the slot's number in its lowest bits. The address is 0 once its list has been emptied. */
enum { HEAD_SLOTS = 8, HEAD_SHIFT = 24, HEAD_NUMBER_MASK = 0xf };

enum { MOST_FILLERS = 8192 };

/* Of the low zone, a page from loading code, or a heap of the CPU device's. */
struct mapping {
    struct heap_place place;
    CUcontext context;    /* null for a page from loading code */
    uint64_t loaded_into; /* for such a page, its context's serial */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list; never held in a call of the driver */
static struct buffer mappings;                           /* from the oldest to the newest */
static atomic_bool has_news;
static _Thread_local uint64_t loading_into;

static struct mapping *first_locked(void)
{
    return (struct mapping *)mappings.bytes;
}

static size_t count_locked(void)
{
    return mappings.size / sizeof(struct mapping);
}

static bool is_low(uint64_t address)
{
    return address - LOW_ZONE.start < LOW_ZONE.size;
}

/* ---- Watching the driver. A mapping that is not noted, as for lack of memory, only makes a move fail. */

static void forget(struct span span)
{
    pthread_mutex_lock(&lock);
    struct mapping *each = first_locked();
    size_t kept = 0;
    for (size_t i = 0; i < count_locked(); i++)
        if (each[i].place.bytes.start >= span_end(&span) || span_end(&each[i].place.bytes) <= span.start)
            each[kept++] = each[i];
    mappings.size = kept * sizeof *each;
    pthread_mutex_unlock(&lock);
}

static void note(struct mapping mapping)
{
    forget(mapping.place.bytes);
    pthread_mutex_lock(&lock);
    buffer_append(&mappings, &mapping, sizeof mapping);
    pthread_mutex_unlock(&lock);
    if (mapping.place.heads.size || mapping.place.bytes.size > LEAST_HEAP)
        has_news = true;
}

void heaps_note_request(unsigned long request, struct span span)
{
    if (request != UVM_MAP_EXTERNAL_ALLOCATION)
        forget((struct span){span.start, MAX(span.size, 1)}); /* newer drivers free by the address alone */
    else if (is_low(span.start))
        note((struct mapping){.place.bytes = span, .context = context_entered()});
    else if (loading_into && span.size == HEAPS_PAGE)
        note((struct mapping){.place.bytes = span, .loaded_into = loading_into});
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...)
{
    static __typeof__(ioctl) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "ioctl");
    va_list arguments;
    va_start(arguments, request);
    void *parameters = va_arg(arguments, void *);
    va_end(arguments);
    if (request != UVM_MAP_EXTERNAL_ALLOCATION && request != UVM_FREE && request != UVM_UNMAP_EXTERNAL)
        return next(fd, request, parameters);
    const struct span span = *(const struct span *)parameters;
    int result = next(fd, request, parameters);
    if (!result)
        heaps_note_request(request, span);
    return result;
}

static void note_cpu_heap(struct heap_report report)
{
    const struct span bytes = {report.start, report.size}, heads = {report.heads_start, report.heads_size};
    if (report.context)
        note((struct mapping){.place = {bytes, heads}, .context = report.context});
    else
        forget(bytes);
}

void heaps_start(void)
{
    if (driver_watch_heaps)
        driver_watch_heaps(space_heaps(), note_cpu_heap);
}

void heaps_watch_load(const struct object *context)
{
    loading_into = context ? context->serial : 0;
}

bool heaps_take_news(void)
{
    return has_news && atomic_exchange(&has_news, false);
}

/* ---- Finding a heap */

struct heap_place heaps_find(CUcontext context)
{
    size_t limit = 0;
    CUcontext before = context_enter(context);
    driver.cuCtxGetLimit(&limit, CU_LIMIT_MALLOC_HEAP_SIZE);
    context_enter(before);
    struct heap_place found = {0};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count_locked(); i++) {
        const struct mapping *each = first_locked() + i;
        size_t size = each->place.bytes.size;
        if (each->context == context &&
            (each->place.heads.size || (limit && size > limit && size - limit <= MOST_EXTRA)))
            found = each->place;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void heaps_list_pages(const struct object *context, struct buffer *addresses)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count_locked(); i++)
        if (first_locked()[i].loaded_into == context->serial)
            buffer_append(addresses, &first_locked()[i].place.bytes.start, sizeof(uint64_t));
    pthread_mutex_unlock(&lock);
}

static bool is_table_of_heads(struct span heap, const uint64_t *slots)
{
    bool has_head = false;
    for (uint64_t i = 0; i < HEAD_SLOTS; i++) {
        uint64_t block = slots[i] >> HEAD_SHIFT;
        if ((block && block - heap.start >= heap.size) || (slots[i] && (slots[i] & HEAD_NUMBER_MASK) != 2 * i))
            return false;
        has_head |= block != 0;
    }
    return has_head;
}

size_t heaps_search_page(struct span heap, uint64_t address, const uint64_t *copy, struct span *heads)
{
    size_t found = 0;
    for (size_t i = 0; i + HEAD_SLOTS <= HEAPS_PAGE / sizeof *copy; i++) {
        if (is_table_of_heads(heap, copy + i)) {
            *heads = (struct span){address + i * sizeof *copy, HEAD_SLOTS * sizeof *copy};
            found++;
        }
    }
    return found;
}

/* ---- Steering */

struct filler {
    CUstream stream;
    CUevent event;
};

static uint64_t find_top(void)
{
    uint64_t top = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count_locked(); i++)
        if (is_low(first_locked()[i].place.bytes.start))
            top = MAX(top, span_end(&first_locked()[i].place.bytes));
    pthread_mutex_unlock(&lock);
    return top;
}

void heaps_begin_steering(uint64_t address, struct buffer *fillers)
{
    if (driver_watch_heaps) {
        driver_watch_heaps(address ? address : space_heaps(), note_cpu_heap);
        return;
    }
    for (int i = 0; is_low(address) && i < MOST_FILLERS && find_top() < address; i++) {
        struct filler *filler = buffer_extend(fillers, sizeof *filler);
        if (!filler)
            return;
        *filler = (struct filler){0};
        if (driver.cuStreamCreateWithPriority(&filler->stream, CU_STREAM_NON_BLOCKING, 0) || find_top() >= address ||
            driver.cuEventCreate(&filler->event, CU_EVENT_DEFAULT))
            return;
    }
}

void heaps_end_steering(struct buffer *fillers)
{
    heaps_start();
    const struct filler *each = (const struct filler *)fillers->bytes;
    for (size_t i = 0; i < fillers->size / sizeof *each; i++) {
        if (each[i].stream)
            driver.cuStreamDestroy_v2(each[i].stream);
        if (each[i].event)
            driver.cuEventDestroy_v2(each[i].event);
    }
    free(fillers->bytes);
}
