#include "passes.h"

#include "progress.h"
#include "queue.h"
#include "team.h"

#include <math.h>
#include <stdlib.h>

/* Each rank keeps IN_FLIGHT batches on its GPU. Rank 0 has more, for its parser and its writer to work on meanwhile. */
enum { IN_FLIGHT = 2, MAX_BATCHES = IN_FLIGHT + 4 };

struct job {
    const struct options *options;
    struct filter filter;
    struct batch batches[MAX_BATCHES];
    unsigned batch_count;
    struct queue empty, parsed, corrected;
    struct writer *writer;
    struct survey survey;
    int *bounds;           /* where each rank's part of a batch starts, for one scatter or gather at a time */
    uint64_t reads, bytes; /* that this pass has parsed */
};

struct pass {
    const char *name;
    void (*start)(struct job *job, struct batch *batch);
    void (*finish)(struct job *job, struct batch *batch);
};

static void choose_device(void)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || !count)
        fail("rank %d finds no CUDA device: %s", team.rank, cudaGetErrorString(error));
    CUDA(cudaInitDevice(team.rank_on_node % count, cudaDeviceScheduleBlockingSync, cudaInitDeviceFlagsAreValid));
    CUDA(cudaSetDevice(team.rank_on_node % count));
}

static void create_filter(struct filter *filter, uint64_t bytes)
{
    filter->buckets = bytes / BUCKET_BYTES;
    filter->first = team_share(filter->buckets, team.rank);
    filter->own = team_share(filter->buckets, team.rank + 1) - filter->first;
    size_t counter_bytes = filter->own * BUCKET_BYTES, solid_bytes = filter->buckets * sizeof *filter->solid;
    cudaError_t error = cudaMalloc((void **)&filter->counters, counter_bytes);
    if (error == cudaSuccess)
        error = cudaMalloc((void **)&filter->solid, solid_bytes);
    if (error == cudaErrorMemoryAllocation)
        fail("the GPU of rank %d lacks the %zu MiB for its part of the filter. Use more GPUs or a smaller --filter.",
             team.rank, (counter_bytes + solid_bytes) >> 20);
    check_cuda(error, "cudaMalloc");
    CUDA(cudaMemset(filter->counters, 0, counter_bytes));
}

struct job *job_create(const struct options *options)
{
    struct job *job = allocate(1, sizeof *job);
    job->options = options;
    job->bounds = allocate(team.size + 1, sizeof *job->bounds);
    job->batch_count = team.rank ? IN_FLIGHT : MAX_BATCHES;
    queue_init(&job->empty);
    queue_init(&job->parsed);
    queue_init(&job->corrected);
    choose_device();
    for (struct batch *batch = job->batches; batch < job->batches + job->batch_count; batch++) {
        CUDA(cudaMallocHost((void **)&batch->host, sizeof *batch->host));
        CUDA(cudaMalloc((void **)&batch->device, sizeof *batch->device));
        CUDA(cudaStreamCreate(&batch->stream));
        batch->names = allocate(BATCH_NAME_BYTES, 1);
        batch->name_starts = allocate(BATCH_READS + 1, sizeof *batch->name_starts);
        batch->notes = allocate(BATCH_READS, sizeof *batch->notes);
        queue_put(&job->empty, batch);
    }
    job->filter.k = options->k;
    create_filter(&job->filter, options->filter_bytes);
    return job;
}

void job_destroy(struct job *job)
{
    for (struct batch *batch = job->batches; batch < job->batches + job->batch_count; batch++) {
        CUDA(cudaStreamDestroy(batch->stream));
        CUDA(cudaFree(batch->device));
        CUDA(cudaFreeHost(batch->host));
        free(batch->names);
        free(batch->name_starts);
        free(batch->notes);
    }
    CUDA(cudaFree(job->filter.counters));
    CUDA(cudaFree(job->filter.solid));
    free(job->bounds);
    free(job);
}

unsigned job_k(const struct job *job)
{
    return job->filter.k;
}

const struct survey *job_survey(const struct job *job)
{
    return &job->survey;
}

static void *parse(void *argument)
{
    struct job *job = argument;
    struct reader *reader = reader_open(job->options, &job->survey);
    struct batch *batch;
    job->reads = job->bytes = 0;
    while (reader_fill(reader, batch = queue_take(&job->empty))) {
        job->reads += batch->count;
        job->bytes += batch->host->starts[batch->count];
        queue_put(&job->parsed, batch);
    }
    reader_close(reader);
    queue_put(&job->empty, batch);
    queue_put(&job->parsed, NULL);
    return NULL;
}

/* A batch whose `count` and `starts` every rank knows, or NULL at the end. */
static struct batch *next_batch(struct job *job)
{
    struct batch *batch = team.rank ? NULL : queue_take(&job->parsed);
    uint32_t count = batch ? batch->count : 0;
    team_broadcast(&count, sizeof count, 0);
    if (!count)
        return NULL;
    if (!batch)
        batch = queue_take(&job->empty);
    batch->count = count;
    team_broadcast(batch->host->starts, (count + 1) * sizeof *batch->host->starts, 0);
    return batch;
}

static void run_pass(struct job *job, struct pass pass)
{
    pthread_t parser = team.rank ? 0 : thread_start(parse, job);
    struct batch *earlier = NULL;
    do {
        struct batch *batch = next_batch(job);
        if (batch) {
            pass.start(job, batch);
            CUDA(cudaGetLastError());
            progress_show(pass.name, batch->fraction);
        }
        if (earlier) {
            CUDA(cudaStreamSynchronize(earlier->stream));
            pass.finish(job, earlier);
        }
        earlier = batch;
    } while (earlier);
    if (team.rank == 0)
        pthread_join(parser, NULL);
    progress_clear();
}

/* Copies the items from `first` to `end` of one array of a batch. */
#define COPY(batch, to, from, array, first, end)                                                                       \
    CUDA(cudaMemcpyAsync((batch)->to->array + (first), (batch)->from->array + (first),                                 \
                         ((end) - (first)) * sizeof *(batch)->host->array, cudaMemcpyDefault, (batch)->stream))

/* A longer k-mer is more often unique in the genome, but a read holds fewer, and fewer without an error. */
static unsigned choose_k(const struct batch *batch)
{
    enum { SHORTEST = 15 };
    double squares = 0, bases = 1;
    for (uint32_t i = 0; i < batch->count; i++) {
        double length = batch->host->starts[i + 1] - batch->host->starts[i] - 1;
        squares += length * length;
        bases += length;
    }
    unsigned k = (unsigned)(13 + squares / bases / 10) | 1;
    return k < SHORTEST ? SHORTEST : k > MAX_K ? MAX_K : k;
}

/* Every rank hashes every k-mer and counts its own: that costs less than sending each to its owner. */
static void start_counting(struct job *job, struct batch *batch)
{
    uint32_t size = batch->host->starts[batch->count];
    if (!job->filter.k)
        job->filter.k = choose_k(batch);
    team_broadcast(batch->host->bases, size, 0);
    COPY(batch, device, host, bases, 0, size);
    kernel_count(job->filter, batch->device->bases, size, batch->stream);
}

static void recycle(struct job *job, struct batch *batch)
{
    queue_put(&job->empty, batch);
}

/* Rank 0's estimate is sent to all: the ranks' maths libraries may round differently, and they need one threshold. */
static struct spectrum measure(struct job *job)
{
    unsigned long long counters[MAX_COUNT + 1], *on_device;
    CUDA(cudaMalloc((void **)&on_device, sizeof counters));
    CUDA(cudaMemset(on_device, 0, sizeof counters));
    kernel_histogram(job->filter, on_device, NULL);
    CUDA(cudaGetLastError());
    CUDA(cudaMemcpy(counters, on_device, sizeof counters, cudaMemcpyDefault));
    CUDA(cudaFree(on_device));
    team_sum(counters, MAX_COUNT + 1);
    uint64_t bytes = job->filter.buckets * BUCKET_BYTES;
    struct spectrum spectrum = spectrum_estimate(counters, bytes, job->options->threshold);
    if (team.rank == 0 && spectrum.needed_bytes > (double)bytes)
        fail("the filter is too small for these reads, which hold about %.0f million distinct k-mers or more. Try "
             "--filter %.0fM.",
             ceil(spectrum.distinct / 1e6), ceil(2 * spectrum.needed_bytes / (1 << 20)));
    team_broadcast(&spectrum, sizeof spectrum, 0);
    return spectrum;
}

/* Gives every rank the solid bits of all. In each round every rank broadcasts one piece of its part, staged in the
 * pinned memory of two batches, which are idle between the passes. */
static void share_solid(struct job *job)
{
    const uint64_t piece = BATCH_BYTES / sizeof *job->filter.solid, buckets = job->filter.buckets;
    struct batch *out = &job->batches[0], *in = &job->batches[1];
    for (uint64_t offset = 0; offset <= buckets / team.size; offset += piece) {
        for (int step = -1; step < team.size; step++) {
            int rank = step < 0 ? team.rank : step;
            uint64_t first = team_share(buckets, rank) + offset, end = team_share(buckets, rank + 1);
            size_t bytes = (end - first < piece ? end - first : piece) * sizeof *job->filter.solid;
            uint32_t *words = job->filter.solid + first;
            if (step < 0) {
                CUDA(cudaMemcpyAsync(out->host->bases, words, bytes, cudaMemcpyDefault, out->stream));
                CUDA(cudaStreamSynchronize(out->stream));
            } else if (rank == team.rank) {
                team_broadcast(out->host->bases, bytes, rank);
            } else {
                CUDA(cudaStreamSynchronize(in->stream));
                team_broadcast(in->host->bases, bytes, rank);
                CUDA(cudaMemcpyAsync(words, in->host->bases, bytes, cudaMemcpyDefault, in->stream));
            }
        }
    }
}

struct spectrum job_count(struct job *job)
{
    run_pass(job, (struct pass){"counting", start_counting, recycle});
    struct spectrum spectrum = measure(job);
    kernel_mark_solid(job->filter, spectrum.threshold, NULL);
    CUDA(cudaGetLastError());
    if (team.size > 1)
        share_solid(job);
    CUDA(cudaDeviceSynchronize());
    return spectrum;
}

static const int *text_bounds(struct job *job, const struct batch *batch)
{
    for (int rank = 0; rank <= team.size; rank++)
        job->bounds[rank] = (int)batch->host->starts[team_share(batch->count, rank)];
    return job->bounds;
}

static const int *verdict_bounds(struct job *job, const struct batch *batch)
{
    for (int rank = 0; rank <= team.size; rank++)
        job->bounds[rank] = (int)(team_share(batch->count, rank) * sizeof(struct verdict));
    return job->bounds;
}

static void start_correcting(struct job *job, struct batch *batch)
{
    uint32_t first = team_share(batch->count, team.rank), end = team_share(batch->count, team.rank + 1);
    const uint32_t *starts = batch->host->starts;
    struct reads *device = batch->device;
    team_scatter(batch->host->bases, text_bounds(job, batch));
    team_scatter(batch->host->qualities, text_bounds(job, batch));
    COPY(batch, device, host, bases, starts[first], starts[end]);
    COPY(batch, device, host, qualities, starts[first], starts[end]);
    COPY(batch, device, host, starts, first, end + 1);
    kernel_correct(job->filter, device->bases, device->qualities, device->starts + first, end - first,
                   device->verdicts + first, batch->stream);
    COPY(batch, host, device, bases, starts[first], starts[end]);
    COPY(batch, host, device, verdicts, first, end);
}

static void finish_correcting(struct job *job, struct batch *batch)
{
    team_gather(batch->host->bases, text_bounds(job, batch));
    team_gather(batch->host->verdicts, verdict_bounds(job, batch));
    queue_put(team.rank ? &job->empty : &job->corrected, batch);
}

static void *write_out(void *argument)
{
    struct job *job = argument;
    for (struct batch *batch; (batch = queue_take(&job->corrected)); recycle(job, batch))
        writer_put(job->writer, batch, job->filter.k);
    return NULL;
}

void job_correct(struct job *job, struct writer *writer)
{
    uint64_t reads = job->reads, bytes = job->bytes;
    job->writer = writer;
    pthread_t thread = team.rank ? 0 : thread_start(write_out, job);
    run_pass(job, (struct pass){"correcting", start_correcting, finish_correcting});
    if (team.rank)
        return;
    queue_put(&job->corrected, NULL);
    pthread_join(thread, NULL);
    if (job->reads != reads || job->bytes != bytes)
        fail("the input changed between the two passes over it. Run again once it is complete.");
}
