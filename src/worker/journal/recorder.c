#include "worker/journal/recorder.h"

#include "worker/core/reading.h"
#include "worker/core/space.h"
#include "worker/journal/captures.h"
#include "worker/journal/graph_memory.h"
#include "worker/journal/resources.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/uio.h>

/* Modules' images do not count. */
enum { JOURNAL_LIMIT = 256 << 20 };

static const char OUT_OF_MEMORY[] = "its worker ran out of memory for its journal";
static const char SHARED_PAGES[] = "it shares pinned memory with its server, which YONDER_DISABLE=sharing avoids";

/* A call from its reading to its end. */
struct draft {
    struct trace trace; /* first, so that a job's trace leads here */
    const struct rule *rule;
    struct replay *replay;
    struct buffer frame, token;
    uint64_t context, owner, family, key;
    uint64_t capture;    /* that the call's stream was in before */
    struct buffer freed; /* the resources that the call is to end */
    uint64_t answer;
    const char *obstacle; /* see struct rule */
    const char *breaks;   /* why the process cannot be moved any more once this call has succeeded */
};

static void release_call(struct entry *entry);

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows, and the resources */
static struct journal journal = {.release = release_call};
static struct map firsts;          /* the recorded_call for each key of EFFECT_ONCE and EFFECT_IDENTIFIES */
static const char *_Atomic broken; /* if set, nothing more is recorded */
static struct recorder_counts counts;

static void release_call(struct entry *entry)
{
    struct recorded_call *call = (struct recorded_call *)entry;
    if (call->once_key)
        map_remove(&firsts, call->once_key);
    image_release(call->image);
    free(call);
}

static uint64_t argument(const struct job *job, unsigned number)
{
    return job->request.arguments[number - 1];
}

/* Empty if the call has none, or the client has given a null pointer. */
static struct iovec token_of(const struct rule *rule, const struct job *job)
{
    void *bytes = rule->token ? (void *)argument(job, rule->token) : NULL;
    return (struct iovec){bytes, bytes ? job->request.call->parameters[rule->token - 1].items.size : 0};
}

/* ---- Before the call */

static bool ends_context(enum opcode opcode)
{
    return opcode == OP_cuCtxDestroy_v2 || opcode == OP_cuDevicePrimaryCtxRelease_v2 ||
           opcode == OP_cuDevicePrimaryCtxReset_v2;
}

static bool loads_image(enum opcode opcode)
{
    return opcode == OP_ydLoadModule || opcode == OP_ydLoadLibrary;
}

static void leave_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    (void)codec, (void)kind, (void)value;
}

/* The journal shares the image with the module, so the frame is written anew without it. */
static void write_without_image(struct buffer *out, const struct job *job)
{
    enum { BUNDLE = 2, SIZE = 3 };
    uint64_t arguments[CALL_MOST_PARAMETERS];
    memcpy(arguments, job->request.arguments, sizeof arguments);
    arguments[BUNDLE] = arguments[SIZE] = 0;
    size_t new_at = 0;
    buffer_append(out, &job->frame, sizeof job->frame);
    codec_write_request(&(struct codec){.handle = leave_handle}, job->request.call, arguments, out, &new_at);
    if (out->failed)
        return;
    memcpy(out->bytes + new_at, &job->request.handles[0], sizeof(uint64_t));
    ((struct frame *)out->bytes)->size = out->size - sizeof(struct frame);
}

static struct object *first_handle(const struct job *job)
{
    const struct wire_call *call = job->request.call;
    for (unsigned i = 0; i < call->count; i++) {
        enum handle_kind kind = call->parameters[i].kind;
        /* Without an executable graph, ydSetNode is about its node. */
        if (kind && kind != KIND_DEVICE && (job->request.handles[i] || kind != KIND_EXEC))
            return object_find(job->request.handles[i], kind);
    }
    return NULL;
}

/* A node is a part of its outermost graph. */
static void choose_owner(struct draft *draft, const struct object *object)
{
    const struct object *root = object_root(object);
    bool is_part = object_kind(object) == KIND_NODE || object_kind(object) == KIND_GRAPH;
    draft->family = root->serial;
    draft->owner = is_part ? root->serial : object->serial;
    if (is_part && object_kind(root) != KIND_GRAPH && draft->rule->effect != EFFECT_HANDLES)
        draft->breaks = "it has changed a node whose graph is unknown";
}

static void find_owner_locked(struct draft *draft, const struct job *job)
{
    const struct rule *rule = draft->rule;
    const struct object *object = rule->owner == OWNER_FIRST_HANDLE ? first_handle(job) : NULL;
    const struct resource *memory =
        rule->owner == OWNER_MEMORY ? resources_find(RESOURCE_PLAIN, argument(job, rule->address)) : NULL;
    if (object) {
        choose_owner(draft, object);
        return;
    }
    /* Memory that is no resource is a variable's or the host's, and is taken to last as long as the context. */
    draft->owner = memory ? memory->serial : draft->context;
    if (rule->owner == OWNER_WORKER || !draft->owner)
        draft->owner = SERIAL_OF_WORKER;
    draft->family = draft->owner;
    if (memory)
        trace_add(&draft->trace.named, memory->serial);
}

/* Code is loaded into each context anew. */
static bool is_per_context(const struct rule *rule)
{
    return rule->effect == EFFECT_ONCE && rule->owner == OWNER_FIRST_HANDLE && !rule->token;
}

static uint64_t key_of(const struct draft *draft, const struct job *job)
{
    const struct rule *rule = draft->rule;
    uint64_t key = hash_mix(hash_mix(0, job->frame.type), draft->owner);
    if (is_per_context(rule))
        key = hash_mix(key, draft->context);
    if (rule->key == KEY_WHOLE)
        return hash_bytes(key, draft->frame.bytes + sizeof(struct frame), draft->frame.size - sizeof(struct frame));
    for (unsigned i = 0; i < job->request.call->count; i++)
        if (rule->key & ARGUMENT_BIT(i + 1))
            key = hash_mix(key, job->request.handles[i] ? job->request.handles[i] : job->request.arguments[i]);
    return key | 1;
}

static struct span span_of(const struct draft *draft, const struct job *job)
{
    const struct rule *rule = draft->rule;
    struct span span = {rule->address ? argument(job, rule->address) : draft->answer,
                        rule->size ? argument(job, rule->size) : 1};
    if (job->frame.type == OP_cuMemAllocPitch_v2)
        span.size *= *(const size_t *)argument(job, 2);
    if (rule->resource == RESOURCE_EXPORT)
        span.start = hash_bytes(0, token_of(rule, job).iov_base, token_of(rule, job).iov_len) / 2;
    if (rule->resource == RESOURCE_TEXTURE || rule->resource == RESOURCE_SURFACE)
        span.start = hash_mix(hash_mix(0, draft->context), span.start) / 2;
    return span;
}

/* Resources are taken out first, since the driver may give their addresses to another thread before this call ends. A
 * mirror replaces shared memory at its address, which the worker then gives up. */
static void take_freed_locked(struct draft *draft, const struct job *job)
{
    if (draft->rule->effect == EFFECT_FREES || job->frame.type == OP_ydMirror)
        resources_take(draft->rule->resource, span_of(draft, job), &draft->freed);
    const struct graph_memory *memory = graph_memory_of(job);
    for (size_t i = 0; memory && i < memory->freed.size / sizeof(uint64_t); i++)
        resources_take(RESOURCE_POOLED, (struct span){((const uint64_t *)memory->freed.bytes)[i], 1}, &draft->freed);
}

static void stop_readers(const struct draft *draft, enum opcode opcode)
{
    if (ends_context(opcode))
        reading_revoke((struct span){0, UINT64_MAX});
    const struct resource *freed = (const struct resource *)draft->freed.bytes;
    for (size_t i = 0; i < draft->freed.size / sizeof *freed; i++)
        if (freed[i].kind <= RESOURCE_MAPPING)
            reading_revoke(freed[i].span);
}

/* Obstacles that lie in a call's arguments, and that outlast the graph. */
static const char *find_obstacle(const struct job *job)
{
    static const char UPDATABLE[] = "a graph of its can be changed from the device";
    if (job->frame.type == OP_ydAddNode && argument(job, 6)) {
        const CUgraphNodeParams *params = (const void *)argument(job, 6);
        bool takes_graph = params->type == CU_GRAPH_NODE_TYPE_GRAPH && params->graph.ownership;
        return takes_graph ? "it has moved one graph into another" : NULL;
    }
    const CUlaunchConfig *config = job->frame.type == OP_ydLaunch ? (const void *)argument(job, 1) : NULL;
    for (unsigned i = 0; config && config->attrs && i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            return UPDATABLE;
    bool sets_updatable = job->frame.type == OP_cuGraphKernelNodeSetAttribute &&
                          argument(job, 2) == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
    return sets_updatable ? UPDATABLE : NULL;
}

/* A move reads an allocation through its mappings. */
static bool maps_whole(const struct job *job)
{
    const struct object *allocation = job->origin.subject;
    return allocation && allocation->size == argument(job, 2);
}

static uint64_t next_mapping_locked(void)
{
    const struct span zone = space_mapping_zone();
    return counts.next_mapping - zone.start < zone.size ? counts.next_mapping : zone.start;
}

static void prepare(struct draft *draft, struct job *job)
{
    enum opcode opcode = job->frame.type;
    if (loads_image(opcode))
        write_without_image(&draft->frame, job);
    if (captures_open && rule_in_capture(opcode) && captures_find(job))
        draft->rule = rule_in_capture(opcode);
    struct object *context = object_find(job->frame.subject, KIND_CONTEXT);
    draft->context = context ? object_name(context, &draft->trace) : 0;
    draft->breaks = draft->rule->effect ? find_obstacle(job) : "it has made a call that the journal does not know";
    bool shares_pages = opcode == OP_ydMirror && argument(job, 4) == MIRROR_SHARED;
    draft->obstacle = shares_pages ? SHARED_PAGES : draft->rule->obstacle;
    if (opcode == OP_cuMemMap && !maps_whole(job))
        draft->obstacle = "it has mapped only a part of an allocation";
    if (graph_memory_of(job))
        draft->obstacle = graph_memory_of(job)->obstacle;
    if (opcode == OP_cuStreamEndCapture && captures_open)
        draft->capture = captures_find(job);
    pthread_mutex_lock(&lock);
    find_owner_locked(draft, job);
    take_freed_locked(draft, job);
    draft->trace.mapping.address = draft->replay ? draft->replay->record->mapping : next_mapping_locked();
    draft->key = draft->frame.failed ? 1 : key_of(draft, job);
    draft->trace.is_repeat = draft->rule->effect == EFFECT_ONCE && (broken || map_get(&firsts, draft->key));
    pthread_mutex_unlock(&lock);
    stop_readers(draft, opcode);
}

static struct draft *create_draft(const struct rule *rule, const struct frame *frame, struct replay *replay)
{
    struct draft *draft = malloc(sizeof *draft);
    if (!draft) {
        broken = OUT_OF_MEMORY;
        reading_revoke((struct span){0, UINT64_MAX});
        return NULL;
    }
    *draft = (struct draft){.rule = rule, .replay = replay};
    if (replay) {
        draft->trace.is_replay = true;
        draft->trace.forced = (const uint64_t *)(replay->record + 1);
        draft->trace.forced_count = replay->record->picked_count;
    }
    if (!loads_image(frame->type)) {
        struct frame untagged = *frame;
        untagged.size = frame_call_size(frame);
        frame_append(&draft->frame, untagged, frame + 1);
    }
    return draft;
}

void recorder_read(struct job *job, struct frame *frame, struct replay *replay)
{
    const struct rule *rule = rule_for(frame->type);
    bool matters = rule->effect != EFFECT_NONE &&
                   (rule->effect != EFFECT_CAPTURED || captures_open || wire_begins_capture(frame->type) ||
                    (frame->type == OP_cuGraphLaunch && graph_memory_users));
    struct draft *draft = matters || replay ? create_draft(rule, frame, replay) : NULL;
    job_read(job, frame, draft ? &draft->trace : NULL);
    if (!draft)
        return;
    job->image = replay ? replay->image : NULL;
    const struct iovec token = token_of(rule, job);
    if (replay && token.iov_len && replay->record->token_size == token.iov_len)
        memcpy(token.iov_base, replay_token(replay->record), token.iov_len);
    prepare(draft, job);
}

/* ---- After the call */

/* A new driver counts its ids from the start again. So each move shifts those that are yet to be seen. */
static uint64_t identify(const struct draft *draft, uint64_t id, size_t size)
{
    pthread_mutex_lock(&lock);
    const struct recorded_call *first = (const void *)map_get(&firsts, draft->key);
    id = first ? first->record->answer : id + (counts.moves << (size * 6));
    pthread_mutex_unlock(&lock);
    return draft->replay ? draft->replay->record->answer : id;
}

/* After a move the driver gives another token for the same thing, but only the first is carried on. */
static void keep_token(struct draft *draft, struct iovec token)
{
    pthread_mutex_lock(&lock);
    const struct recorded_call *first =
        draft->rule->effect == EFFECT_ONCE ? (const void *)map_get(&firsts, draft->key) : NULL;
    if (first)
        memcpy(token.iov_base, replay_token(first->record), token.iov_len);
    pthread_mutex_unlock(&lock);
    buffer_append(&draft->token, token.iov_base, token.iov_len);
}

void recorder_answer(struct job *job, CUresult result)
{
    struct draft *draft = (struct draft *)job->trace;
    const struct iovec token = token_of(draft->rule, job);
    if (token.iov_len && !result && draft->rule->effect != EFFECT_FREES)
        keep_token(draft, token);
    unsigned number = draft->rule->answer;
    void *output = number && !result ? (void *)argument(job, number) : NULL;
    if (!output)
        return;
    size_t size = MIN(job->request.call->parameters[number - 1].items.size, sizeof draft->answer);
    memcpy(&draft->answer, output, size);
    if (draft->rule->effect == EFFECT_IDENTIFIES) {
        draft->answer = identify(draft, draft->answer, size);
        memcpy(output, &draft->answer, size);
    }
}

/* A capture's calls are replayed if its graph is needed, so the call that ends it belongs to the graph and names it. */
static void follow_captures(struct draft *draft, const struct job *job, CUresult result)
{
    enum opcode opcode = job->frame.type;
    const struct object *graph =
        opcode == OP_cuStreamEndCapture ? object_find(job->request.handles[1], KIND_GRAPH) : NULL;
    if (graph) {
        choose_owner(draft, graph);
        object_name(graph, &draft->trace);
        trace_add(&draft->trace.named, draft->capture);
    } else if (draft->rule->effect == EFFECT_CAPTURED) {
        draft->owner = result ? 0 : captures_find(job);
    } else if (job->request.call->flags & CALL_WORK && !result && captures_open && captures_find(job)) {
        draft->breaks = "it has captured a call that the journal does not know";
    }
    if (opcode == OP_cuStreamEndCapture || opcode == OP_cuStreamDestroy_v2)
        captures_prune(job);
}

/* A node or a captured call has an answer only if it allocates. */
static void follow_graph_memory(struct draft *draft, const struct job *job)
{
    if (draft->answer && (job->frame.type == OP_ydAddNode || draft->rule->effect == EFFECT_CAPTURED))
        graph_memory_note_allocation();
    const char *obstacle = graph_memory_follow(job);
    draft->breaks = obstacle ? obstacle : draft->breaks;
}

static bool claim_locked(struct draft *draft, struct span span, enum resource_kind kind, uint64_t detail)
{
    const struct resource made = {span, kind, object_next_serial(), draft->context, detail};
    trace_add(&draft->trace.made, made.serial);
    return resources_add(&made);
}

/* A graph may free what it has left at its next launch, and allocate it again. Here that stays one resource. The launch
 * names it, since a replay of the launch allocates it too, and so needs the call that frees it in the end. */
static bool claim_left_locked(struct draft *draft, const struct graph_memory *memory)
{
    const struct span *left = (const struct span *)memory->left.bytes;
    bool complete = true;
    for (size_t i = 0; i < memory->left.size / sizeof *left; i++) {
        const struct resource *held = resources_find(RESOURCE_POOLED, left[i].start);
        if (held && memcmp(&held->span, &left[i], sizeof *left) == 0)
            trace_add(&draft->trace.named, held->serial);
        else
            complete &= claim_locked(draft, left[i], RESOURCE_POOLED, 0);
    }
    return complete;
}

static void update_resources_locked(struct draft *draft, const struct job *job, CUresult result)
{
    if (draft->trace.ended_context)
        resources_take_context(draft->trace.ended_context, &draft->freed);
    const struct resource *freed = (const struct resource *)draft->freed.bytes;
    bool complete = !draft->freed.failed;
    for (size_t i = 0; i < draft->freed.size / sizeof *freed; i++) {
        if (result)
            complete &= resources_add(&freed[i]);
        else
            trace_add(&draft->trace.ended, freed[i].serial);
    }
    struct span span = !result && draft->rule->effect == EFFECT_CLAIMS ? span_of(draft, job) : (struct span){0};
    if (span.size)
        complete &= claim_locked(draft, span, draft->rule->resource,
                                 job->frame.type == OP_ydMirror ? argument(job, 4) : draft->owner);
    if (!result && graph_memory_of(job))
        complete &= claim_left_locked(draft, graph_memory_of(job));
    if (!complete)
        broken = "its worker has lost track of its memory";
}

static struct serials copy_serials(uint8_t **at, const struct buffer *buffer)
{
    struct serials copy = {(const uint64_t *)*at, buffer->size / sizeof(uint64_t)};
    if (buffer->size)
        *at = mempcpy(*at, buffer->bytes, buffer->size);
    return copy;
}

/* The call, its serials and its record are one allocation. */
static struct recorded_call *create_call(const struct draft *draft, struct replay_record record)
{
    const struct trace *trace = &draft->trace;
    size_t record_size = sizeof record + trace->picked.size + draft->token.size + draft->frame.size,
           size = sizeof(struct recorded_call) + trace->made.size + trace->ended.size + trace->named.size + record_size;
    bool failed = trace->made.failed || trace->ended.failed || trace->named.failed || trace->picked.failed;
    struct recorded_call *call = failed || draft->token.failed || draft->frame.failed ? NULL : malloc(size);
    if (!call)
        return NULL;
    *call = (struct recorded_call){.entry.bytes = size, .obstacle = draft->obstacle, .record_size = record_size};
    uint8_t *at = (uint8_t *)(call + 1);
    call->entry.made = copy_serials(&at, &trace->made);
    call->entry.ended = copy_serials(&at, &trace->ended);
    call->entry.named = copy_serials(&at, &trace->named);
    call->record = (struct replay_record *)at;
    at = mempcpy(at, &record, sizeof record);
    copy_serials(&at, &trace->picked);
    copy_serials(&at, &draft->token);
    ((struct frame *)memcpy(at, draft->frame.bytes, draft->frame.size))->flags = 0;
    return call;
}

static void add_locked(const struct draft *draft, const struct job *job, struct replay_record record)
{
    enum effect effect = draft->rule->effect;
    bool once = effect == EFFECT_ONCE || effect == EFFECT_IDENTIFIES;
    bool changes_owner = !record.result && draft->owner && !(once && map_get(&firsts, draft->key)) &&
                         (once || effect == EFFECT_CAPTURED || effect == EFFECT_ADDS || effect == EFFECT_SETS);
    if (!changes_owner && !draft->trace.made.size && !draft->trace.ended.size)
        return;
    struct recorded_call *call = create_call(draft, record);
    if (call && changes_owner) {
        call->entry.owner = draft->owner;
        call->entry.family = draft->family;
        call->entry.key = effect == EFFECT_SETS ? draft->key : 0;
        call->entry.scope = is_per_context(draft->rule) ? draft->context : 0;
        call->once_key = once && map_put(&firsts, draft->key, (uint64_t)call) ? draft->key : 0;
    }
    if (call && !record.result)
        call->image = image_retain(job->image);
    if (!call || !journal_add(&journal, &call->entry))
        broken = OUT_OF_MEMORY;
    if (journal.compacted_bytes > JOURNAL_LIMIT)
        broken = "its journal has outgrown 256 MiB";
}

/* The ids of a process that has been moved must be remembered whatever else happens. */
static bool is_recording_locked(const struct draft *draft)
{
    if (broken && !journal.pinned && !counts.moves && journal.bytes)
        journal_clear(&journal);
    return !broken || (counts.moves && draft->rule->effect == EFFECT_IDENTIFIES);
}

static void destroy_draft(struct draft *draft)
{
    struct buffer *buffers[] = {&draft->trace.named, &draft->trace.made, &draft->trace.ended, &draft->trace.picked,
                                &draft->frame,       &draft->token,      &draft->freed};
    for (size_t i = 0; i < sizeof buffers / sizeof(struct buffer *); i++)
        free(buffers[i]->bytes);
    free(draft);
}

void recorder_finish(struct job *job, CUresult result)
{
    struct draft *draft = (struct draft *)job->trace;
    const struct trace *trace = job->trace;
    follow_captures(draft, job, result);
    if (!result)
        follow_graph_memory(draft, job);
    if (job->frame.type == OP_cuMemCreate && !result)
        object_find(job->request.handles[0], KIND_ALLOCATION)->size = argument(job, 2);
    const struct replay_record record = {result,
                                         trace->picked.size / sizeof(uint64_t),
                                         draft->answer,
                                         trace->handles_hash,
                                         trace->mapping.size ? trace->mapping.address : 0,
                                         draft->token.size};
    pthread_mutex_lock(&lock);
    if (record.mapping && !draft->replay)
        counts.next_mapping = record.mapping + trace->mapping.size;
    if (draft->breaks && !result && !broken)
        broken = draft->breaks;
    if (is_recording_locked(draft)) {
        update_resources_locked(draft, job, result);
        add_locked(draft, job, record);
    }
    pthread_mutex_unlock(&lock);
    if (draft->replay)
        draft->replay->outcome = record;
    destroy_draft(draft);
    job->trace = NULL;
}

/* ---- For a move */

const char *recorder_take(struct buffer *calls)
{
    pthread_mutex_lock(&lock);
    journal_compact(&journal);
    const char *obstacle = broken;
    for (size_t i = journal.pinned; i < journal_count(&journal) && !obstacle; i++) {
        const struct recorded_call *call = (const struct recorded_call *)journal_at(&journal, i);
        obstacle = call->obstacle;
        buffer_append(calls, &call, sizeof(struct recorded_call *));
    }
    journal.pinned = journal_count(&journal);
    pthread_mutex_unlock(&lock);
    return obstacle ? obstacle : calls->failed ? OUT_OF_MEMORY : NULL;
}

void recorder_unpin(void)
{
    pthread_mutex_lock(&lock);
    journal.pinned = 0;
    pthread_mutex_unlock(&lock);
}

void recorder_list_memory(struct buffer *out)
{
    pthread_mutex_lock(&lock);
    resources_list_memory(out);
    pthread_mutex_unlock(&lock);
}

struct recorder_counts recorder_counts(void)
{
    pthread_mutex_lock(&lock);
    struct recorder_counts copy = counts;
    pthread_mutex_unlock(&lock);
    return copy;
}

void recorder_take_over(struct recorder_counts earlier)
{
    pthread_mutex_lock(&lock);
    counts = (struct recorder_counts){earlier.moves + 1, earlier.next_mapping};
    pthread_mutex_unlock(&lock);
}
