#include "client/callback.h"

#include "base/map.h"
#include "base/pace.h"
#include "client/coherence.h"
#include "client/news.h"
#include "client/session.h"
#include "client/stats.h"
#include "client/stream.h"
#include "generated/client.h"
#include "wire/frame.h"

struct summons {
    const struct remote *remote;
    uint64_t token;
    uint32_t ticket;
    CUresult status;
};

static atomic_int due;
static atomic_bool summoned, any_nodes;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct buffer queue;
static struct map node_tokens;
static bool started;

static void run(const struct summons *summons)
{
    const struct object *object = object_find((void *)summons->token, KIND_CALLBACK);
    if (!object)
        return;
    struct callback callback = object->callback;
    stats_callback();
    if (callback.form == CALLBACK_WITH_STATUS)
        ((CUstreamCallback)callback.function)(callback.stream, summons->status, callback.data);
    else
        ((CUhostFn)callback.function)(callback.data);
    if (callback.form != CALLBACK_NODE)
        object_destroy((void *)summons->token);
    if (callback.form == CALLBACK_ONCE || callback.form == CALLBACK_WITH_STATUS)
        due--;
    if (summons->ticket) {
        coherence_push(MIRROR_ALL);
        session_send_aside(summons->remote, SIDE_RETURNED, summons->ticket, NULL, 0);
    }
}

static bool is_summoned(void *unused)
{
    (void)unused;
    return summoned;
}

static void *callback_main(void *unused)
{
    this_thread.in_callback = true;
    struct buffer batch = {0};
    while (!session.lost) {
        /* While a call is due this thread reads the lane itself, which saves a hand-off. */
        bool reads = !session_has_several();
        if (reads && due > 0)
            news_wait(session.remotes, is_summoned, NULL);
        pthread_mutex_lock(&lock);
        while (!queue.size && (!reads || due <= 0))
            pthread_cond_wait(&changed, &lock);
        struct buffer full = queue;
        queue = batch;
        batch = full;
        summoned = false;
        pthread_mutex_unlock(&lock);
        for (size_t at = 0; at < batch.size; at += sizeof(struct summons))
            run((const struct summons *)(batch.bytes + at));
        batch.size = 0;
    }
    buffer_reset(&batch, 0);
    return unused;
}

bool callback_enqueue(const struct remote *remote, uint64_t token, uint32_t ticket, CUresult status)
{
    pthread_mutex_lock(&lock);
    buffer_append(&queue, &(struct summons){remote, token, ticket, status}, sizeof(struct summons));
    bool taken = !queue.failed && object_find((void *)token, KIND_CALLBACK);
    summoned = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return taken;
}

static uint64_t create_locked(struct callback callback)
{
    if (!started)
        started = pace_start_thread("yonder-callback", callback_main, NULL) == 0;
    struct object *object = started ? object_create(KIND_CALLBACK, NULL) : NULL;
    if (!object)
        return 0;
    object->callback = callback;
    return object->entry.handle;
}

static uint64_t create(struct callback callback)
{
    pthread_mutex_lock(&lock);
    uint64_t token = create_locked(callback);
    pthread_mutex_unlock(&lock);
    return token;
}

uint64_t callback_for_node(CUhostFn function, void *data)
{
    uint64_t key = hash_mix(hash_mix(0, (uint64_t)function), (uint64_t)data) | 1;
    pthread_mutex_lock(&lock);
    uint64_t token = map_get(&node_tokens, key);
    if (!token && (token = create_locked((struct callback){function, data, NULL, CALLBACK_NODE})))
        map_put(&node_tokens, key, token);
    any_nodes = true;
    pthread_mutex_unlock(&lock);
    return token;
}

bool callback_nodes_exist(void)
{
    return any_nodes;
}

bool callback_is_due(void)
{
    return due != 0;
}

static CUresult launch_once(CUstream stream, struct callback callback, unsigned how)
{
    uint64_t token = create(callback);
    if (!token)
        return CUDA_ERROR_OUT_OF_MEMORY;
    unsigned flags = callback.form == CALLBACK_WITH_STATUS ? YD_HOST_STATUS : 0;
    if (session_allows(SHORTCUT_AHEAD)) {
        flags |= YD_HOST_AHEAD;
        stats_shortcut(SHORTCUT_AHEAD);
    }
    CUresult result = remote_ydLaunchHost(how, stream, token, flags);
    if (result) {
        object_destroy((void *)token);
        return result;
    }
    /* It may have run already, and then the count passes through -1. */
    pthread_mutex_lock(&lock);
    due++;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult client_cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    const struct stream *stream = stream_find(hStream);
    if (!fn)
        return CUDA_ERROR_INVALID_VALUE;
    if (!stream || !stream->capture)
        return launch_once(hStream, (struct callback){fn, userData, hStream, CALLBACK_ONCE}, 0);
    uint64_t token = callback_for_node(fn, userData);
    return token ? remote_ydLaunchHost(0, hStream, token, 0) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult client_cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData, unsigned int flags)
{
    const struct stream *stream = stream_find(hStream);
    if (!callback || flags)
        return CUDA_ERROR_INVALID_VALUE;
    return launch_once(hStream, (struct callback){callback, userData, hStream, CALLBACK_WITH_STATUS},
                       stream && stream->capture ? HOW_WAIT : 0);
}

CUresult client_cuUserObjectCreate(CUuserObject *object_out, void *ptr, CUhostFn destroy, unsigned int initialRefcount,
                                   unsigned int flags)
{
    uint64_t token = destroy ? create((struct callback){destroy, ptr, NULL, CALLBACK_DESTRUCTOR}) : 0;
    if (!token)
        return destroy ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    CUresult result = remote_ydCreateUserObject(0, object_out, token, initialRefcount, flags);
    if (result)
        object_destroy((void *)token);
    return result;
}
