#include "client/work/callback.h"

#include "base/map.h"
#include "base/pace.h"
#include "client/memory/exchange.h"
#include "client/rpc/parking.h"
#include "client/rpc/receiver.h"
#include "client/rpc/sender.h"
#include "client/state/object.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "generated/submit.h"
#include "wire/frame.h"

/* A host function that a worker has asked for. */
struct pending_callback {
    struct remote *remote;
    uint64_t token;
    uint32_t ticket;
    CUresult status;
};

static atomic_int due; /* host functions that streams have yet to run */
static atomic_bool any_pending, any_nodes;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct buffer queue;
static struct map node_tokens;
static bool started;

static void run(const struct pending_callback *pending)
{
    const struct callback *found = callback_find(pending->token);
    if (!found)
        return;
    struct callback callback = *found;
    stats_callback();
    parking_leave();
    if (callback.form == CALLBACK_WITH_STATUS)
        ((CUstreamCallback)callback.function)(callback.stream, pending->status, callback.data);
    else
        ((CUhostFn)callback.function)(callback.data);
    parking_enter();
    if (callback.form != CALLBACK_NODE)
        object_destroy((void *)pending->token);
    if (callback.form == CALLBACK_ONCE || callback.form == CALLBACK_WITH_STATUS)
        due--;
    if (pending->ticket) {
        exchange_push(MIRROR_ALL);
        sender_send_aside(pending->remote, SIDE_RETURNED, pending->ticket, NULL, 0);
    }
}

static bool is_any_pending(void *unused)
{
    (void)unused;
    return any_pending;
}

static void *callback_main(void *unused)
{
    this_thread.in_callback = true;
    struct buffer batch = {0};
    while (!session.lost) {
        /* While a call is due this thread reads the lane itself, which saves a hand-off. */
        bool reads = !session_has_several();
        if (reads && due > 0)
            receiver_wait(session.remotes, is_any_pending, NULL);
        pthread_mutex_lock(&lock);
        while (!queue.size && (!reads || due <= 0))
            pthread_cond_wait(&changed, &lock);
        struct buffer full = queue;
        queue = batch;
        batch = full;
        any_pending = false;
        pthread_mutex_unlock(&lock);
        for (size_t at = 0; at < batch.size; at += sizeof(struct pending_callback))
            run((const struct pending_callback *)(batch.bytes + at));
        batch.size = 0;
    }
    buffer_reset(&batch, 0);
    return unused;
}

bool callback_enqueue(struct remote *remote, uint64_t token, uint32_t ticket, CUresult status)
{
    pthread_mutex_lock(&lock);
    buffer_append(&queue, &(struct pending_callback){remote, token, ticket, status}, sizeof(struct pending_callback));
    bool taken = !queue.failed && object_find((void *)token, KIND_CALLBACK);
    any_pending = true;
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
    *callback_state(object) = callback;
    return object->entry.handle;
}

uint64_t callback_create(struct callback callback)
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

CUresult callback_launch(struct callback callback, enum call_mode mode)
{
    uint64_t token = callback_create(callback);
    if (!token)
        return CUDA_ERROR_OUT_OF_MEMORY;
    unsigned flags = callback.form == CALLBACK_WITH_STATUS ? YD_HOST_STATUS : 0;
    if (shortcut_enabled(SHORTCUT_AHEAD)) {
        flags |= YD_HOST_AHEAD;
        stats_shortcut(SHORTCUT_AHEAD);
    }
    CUresult result = remote_ydLaunchHost_with(OPTIONS(.mode = mode), callback.stream, token, flags);
    if (result) {
        object_destroy((void *)token);
        return result;
    }
    /* The function may have run already. `due` is then -1 until this increment. */
    pthread_mutex_lock(&lock);
    due++;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}
