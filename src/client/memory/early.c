#include "client/memory/early.h"

#include "client/memory/bulk.h"
#include "client/rpc/kernels.h"
#include "client/rpc/sender.h"
#include "client/state/session.h"
#include "generated/remote.h"
#include "wire/codec.h"
#include "wire/frame.h"

static atomic_bool any_guess; /* has been made since the last revocation on the command lane */
static atomic_bool shares_memory;

/* Held until a revocation has been queued, so that no thread's work overtakes it. Guards what follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel_clock holding;      /* the kernels that come before those guesses */
static const struct stream *only_stream; /* theirs, if they have the same */
static CUstream only_handle;

/* The side lane's revocations take no lock, since their callers may hold the mirror's. */
static _Atomic uint64_t present_epoch;
static atomic_bool epoch_is_used;

enum early_read early_begin(const struct stream *stream, uint64_t *epoch)
{
    /* The streams of a green context are ordered with its primary's in ways that the client does not follow. */
    if (!stream || context_any_green)
        return EARLY_NEVER;
    pthread_mutex_lock(&lock);
    enum early_read read = !kernels_add_unfinished(&holding, stream) ? EARLY_SURE
                           : shares_memory                           ? EARLY_NEVER
                                                                     : EARLY_GUESS;
    if (read == EARLY_GUESS) {
        only_stream = !any_guess || (only_stream == stream && only_handle == stream->handle) ? stream : NULL;
        only_handle = stream->handle;
        *epoch = present_epoch;
        any_guess = epoch_is_used = true;
    }
    pthread_mutex_unlock(&lock);
    return read;
}

/* Bytes are fetched again over the bulk lanes. */
static CUresult revoke_locked(void)
{
    uint64_t epoch = ++present_epoch;
    CUresult result = CUDA_SUCCESS;
    for (struct remote *remote = session.remotes; remote && !result; remote = remote->next) {
        bulk_start(remote);
        result = remote_ydRevokeGuesses_with(OPTIONS(.server = remote), epoch);
    }
    holding = (struct kernel_clock){0};
    any_guess = false;
    return result;
}

static bool writes_to_device(enum opcode opcode)
{
    switch (opcode) {
    case OP_ydRecordEvent:
    case OP_cuStreamWaitEvent:
    case OP_cuStreamWaitValue32_v2:
    case OP_cuStreamWaitValue64_v2:
    case OP_ydAwaitGate:
    case OP_ydLaunchHost:
    case OP_ydDownload:
    case OP_ydStreamDownload:
    case OP_ydCopyToPeer:
    case OP_cuMemAllocAsync:
    case OP_cuMemAllocFromPoolAsync:
    case OP_cuMemFreeAsync:
        return false;
    default:
        return true;
    }
}

struct stream_search {
    struct codec codec;
    const struct stream *stream;
};

static void note_stream(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    if (kind == KIND_STREAM)
        ((struct stream_search *)codec)->stream = stream_find((CUstream)*value);
}

CUresult early_before_work(const struct wire_call *call, const uint64_t *arguments)
{
    if (!any_guess || !writes_to_device(call->opcode))
        return CUDA_SUCCESS;
    struct stream_search search = {.codec.handle = note_stream};
    codec_visit_handles(&search.codec, call, arguments);
    const struct stream *stream = search.stream;
    if (!stream || stream->capture)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    bool follows = (stream == only_stream && stream->handle == only_handle) || kernels_precede(&holding, stream);
    CUresult result = any_guess && !follows ? revoke_locked() : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

/* This leaves `any_guess` set, since later work on the command lane could overtake what is sent here. */
void early_before_update(void)
{
    if (!epoch_is_used || !atomic_exchange(&epoch_is_used, false))
        return;
    uint64_t epoch = ++present_epoch;
    FOR_EACH_REMOTE (remote) {
        bulk_start(remote);
        sender_send_aside(remote, SIDE_REVOKE, epoch, NULL, 0);
    }
}

CUresult early_before_sharing(void)
{
    pthread_mutex_lock(&lock);
    shares_memory = true;
    CUresult result = any_guess ? revoke_locked() : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

bool early_memory_is_shared(void)
{
    return shares_memory;
}
