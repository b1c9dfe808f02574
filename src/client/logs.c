#include "client/logs.h"

#include "base/log.h"
#include "client/state/session.h"
#include "client/support/file.h"
#include "generated/client.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

/* This is what a CUlogsCallbackHandle points to. */
struct CUlogsCallbackEntry_st {
    CUlogsCallback function;
    void *data;
    TAILQ_ENTRY(CUlogsCallbackEntry_st) link;
};

struct message {
    CUlogLevel level;
    size_t length;
    STAILQ_ENTRY(message) link;
    char text[];
};

atomic_bool logs_pending;
static atomic_bool workers_forward;

/* Held while callbacks run, so that none runs after cuLogsUnregisterCallback has returned. */
static pthread_rwlock_t callbacks_lock = PTHREAD_RWLOCK_INITIALIZER;
static TAILQ_HEAD(, CUlogsCallbackEntry_st) callbacks = TAILQ_HEAD_INITIALIZER(callbacks);
static _Thread_local bool delivering;

static pthread_mutex_t messages_lock = PTHREAD_MUTEX_INITIALIZER;
static STAILQ_HEAD(, message) messages = STAILQ_HEAD_INITIALIZER(messages);

void logs_enqueue(CUlogLevel level, const char *text, size_t length)
{
    struct message *message = calloc(1, sizeof *message + length + 1);
    if (!message)
        return;
    message->level = level;
    message->length = length;
    memcpy(message->text, text, length);
    pthread_mutex_lock(&messages_lock);
    STAILQ_INSERT_TAIL(&messages, message, link);
    logs_pending = true;
    pthread_mutex_unlock(&messages_lock);
}

static struct message *take_message(void)
{
    pthread_mutex_lock(&messages_lock);
    struct message *message = STAILQ_FIRST(&messages);
    if (message)
        STAILQ_REMOVE_HEAD(&messages, link);
    logs_pending = !STAILQ_EMPTY(&messages);
    pthread_mutex_unlock(&messages_lock);
    return message;
}

void logs_deliver(void)
{
    if (delivering)
        return;
    delivering = true;
    for (struct message *message; (message = take_message()); free(message)) {
        pthread_rwlock_rdlock(&callbacks_lock);
        CUlogsCallbackHandle callback;
        TAILQ_FOREACH (callback, &callbacks, link)
            callback->function(callback->data, message->level, message->text, message->length);
        pthread_rwlock_unlock(&callbacks_lock);
    }
    delivering = false;
}

void logs_forget(void)
{
    callbacks_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    messages_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    STAILQ_INIT(&messages);
    logs_pending = workers_forward = false;
}

/* Only the first time costs a round trip, so a program may register a callback around each of its calls. */
static CUresult ask_workers(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct remote *remote = session.remotes; remote && !workers_forward && !result; remote = remote->next)
        result = remote_ydForwardLogs_with(OPTIONS(.server = remote));
    if (!result)
        workers_forward = true;
    return result;
}

CUresult client_cuLogsRegisterCallback(CUlogsCallback callbackFunc, void *userData, CUlogsCallbackHandle *callback_out)
{
    if (!callbackFunc || delivering)
        return delivering ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_INVALID_VALUE;
    CUresult result = session_ready ? ask_workers() : CUDA_SUCCESS;
    CUlogsCallbackHandle callback = result ? NULL : malloc(sizeof *callback);
    if (!callback)
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    *callback = (struct CUlogsCallbackEntry_st){.function = callbackFunc, .data = userData};
    pthread_rwlock_wrlock(&callbacks_lock);
    TAILQ_INSERT_TAIL(&callbacks, callback, link);
    pthread_rwlock_unlock(&callbacks_lock);
    if (callback_out)
        *callback_out = callback;
    return CUDA_SUCCESS;
}

CUresult client_cuLogsUnregisterCallback(CUlogsCallbackHandle callback)
{
    if (delivering)
        return CUDA_ERROR_NOT_PERMITTED;
    pthread_rwlock_wrlock(&callbacks_lock);
    CUlogsCallbackHandle found = TAILQ_FIRST(&callbacks);
    while (found && found != callback)
        found = TAILQ_NEXT(found, link);
    if (found)
        TAILQ_REMOVE(&callbacks, found, link);
    pthread_rwlock_unlock(&callbacks_lock);
    CUresult result = found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    free(found);
    return result;
}

static void write_line(void *file, CUlogLevel level, char *text, size_t length)
{
    length = strnlen(text, length);
    fprintf(file, "[CUDA][%c] %.*s%s", level == CU_LOG_LEVEL_ERROR ? 'E' : 'W', (int)length, text,
            length && text[length - 1] == '\n' ? "" : "\n");
    fflush(file);
}

void logs_start(void)
{
    pthread_rwlock_rdlock(&callbacks_lock);
    bool wanted = !TAILQ_EMPTY(&callbacks);
    pthread_rwlock_unlock(&callbacks_lock);
    if (wanted)
        (void)ask_workers();
    const char *path = getenv("CUDA_LOG_FILE");
    if (!path || !*path)
        return;
    FILE *file = strcmp(path, "stdout") == 0 ? stdout : strcmp(path, "stderr") == 0 ? stderr : fopen(path, "ae");
    if (!file)
        log_warn("CUDA_LOG_FILE is ignored: cannot open \"%s\": %m.", path);
    else if (client_cuLogsRegisterCallback(write_line, file, NULL))
        log_warn("CUDA_LOG_FILE is ignored: the server's driver keeps no log. That takes one for CUDA 12.9.");
}

CUresult client_cuLogsDumpToFile(CUlogIterator *iterator, const char *pathToFile, unsigned int flags)
{
    enum { WHOLE_LOG = 25600 }; /* cuda.h: the size of the driver's own buffer */
    char text[WHOLE_LOG];
    size_t size = sizeof text;
    CUresult result = pathToFile ? client_cuLogsDumpToMemory(iterator, text, &size, flags) : CUDA_ERROR_INVALID_VALUE;
    return result ? result : file_write(pathToFile, text, strnlen(text, sizeof text));
}
