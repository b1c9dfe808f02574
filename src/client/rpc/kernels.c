#include "client/rpc/kernels.h"

#include "client/state/context.h"
#include "client/state/progress.h"

#include <pthread.h>
#include <sys/param.h>

enum { SHARED_COLUMN = KERNEL_COLUMNS - 1 };

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards all clocks; taken before progress.c's */
static struct column {
    CUcontext context;
    CUstream stream;
    uint64_t sequence; /* of its last kernel, among the context's work */
    uint64_t last, finished;
} columns[KERNEL_COLUMNS];
static uint64_t count;

static void join(struct kernel_clock *clock, const struct kernel_clock *other)
{
    for (int i = 0; i < KERNEL_COLUMNS; i++)
        clock->last[i] = MAX(clock->last[i], other->last[i]);
}

/* The legacy stream's work follows that of the blocking streams, and theirs follows its. */
static struct kernel_clock clock_of_locked(const struct stream *stream)
{
    struct kernel_clock clock = stream->handle ? stream->kernels : stream->context->blocking_kernels;
    if (stream->blocking)
        join(&clock, &stream->context->legacy.kernels);
    return clock;
}

static void publish_locked(const struct stream *stream)
{
    if (stream->blocking || !stream->handle)
        join(&stream->context->blocking_kernels, &stream->kernels);
}

static bool has_finished_locked(int index, uint64_t kernel)
{
    struct column *column = &columns[index];
    if (kernel > column->finished &&
        (index == SHARED_COLUMN ? progress_is_idle()
                                : progress_has_reached(column->context, column->stream, column->sequence)))
        column->finished = column->last;
    return kernel <= column->finished;
}

static int column_for_locked(const struct stream *stream)
{
    for (int i = 0; i < SHARED_COLUMN; i++)
        if (columns[i].stream == stream->handle && columns[i].context == stream->context->handle)
            return i;
    int index = 0;
    while (index < SHARED_COLUMN && !has_finished_locked(index, columns[index].last))
        index++;
    columns[index].context = stream->context->handle;
    columns[index].stream = stream->handle;
    return index;
}

void kernels_note_work(struct stream *stream, uint64_t sequence, bool is_kernel)
{
    pthread_mutex_lock(&lock);
    stream->kernels = clock_of_locked(stream);
    if (is_kernel) {
        int index = column_for_locked(stream);
        columns[index].sequence =
            MAX(sequence, columns[index].last > columns[index].finished ? columns[index].sequence : 0);
        stream->kernels.last[index] = columns[index].last = ++count;
    }
    publish_locked(stream);
    pthread_mutex_unlock(&lock);
}

void kernels_note_record(struct kernel_clock *event, const struct stream *stream)
{
    pthread_mutex_lock(&lock);
    *event = stream->kernels;
    pthread_mutex_unlock(&lock);
}

void kernels_note_wait(struct stream *stream, const struct kernel_clock *event)
{
    pthread_mutex_lock(&lock);
    join(&stream->kernels, event);
    publish_locked(stream);
    pthread_mutex_unlock(&lock);
}

bool kernels_add_unfinished(struct kernel_clock *clock, const struct stream *stream)
{
    if (progress_of_stream(stream).reached)
        return false;
    bool any = false;
    pthread_mutex_lock(&lock);
    struct kernel_clock own = clock_of_locked(stream);
    for (int i = 0; i < KERNEL_COLUMNS && !any; i++)
        any = !has_finished_locked(i, own.last[i]);
    pthread_mutex_unlock(&lock);
    if (any)
        join(clock, &own);
    return any;
}

bool kernels_precede(const struct kernel_clock *clock, const struct stream *stream)
{
    bool all = true;
    pthread_mutex_lock(&lock);
    struct kernel_clock own = clock_of_locked(stream);
    for (int i = 0; i < KERNEL_COLUMNS && all; i++)
        all = (i != SHARED_COLUMN && own.last[i] >= clock->last[i]) || has_finished_locked(i, clock->last[i]);
    pthread_mutex_unlock(&lock);
    return all;
}
