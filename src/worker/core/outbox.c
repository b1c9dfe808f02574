#include "worker/core/outbox.h"

#include "account/account.h"
#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

enum { HOLD_LIMIT = 256 << 10, KEEP_SIZE = 4 << 20 };

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct lane *command;
static struct buffer held;
static uint64_t count;
static bool is_muted;

void outbox_init(struct lane *lane)
{
    pthread_mutex_lock(&lock);
    command = lane;
    is_muted = false;
    pthread_mutex_unlock(&lock);
}

void outbox_mute(uint64_t sent)
{
    pthread_mutex_lock(&lock);
    is_muted = true;
    count = sent;
    pthread_mutex_unlock(&lock);
}

void outbox_exit(int cause)
{
    bool ordinary = cause == -ECONNRESET || cause == -EPIPE || cause == -ESHUTDOWN;
    log_line(ordinary ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "worker %d ends: %s.", getpid(),
             ordinary ? "its client has gone" : strerror(-cause));
    account_leave();
    _exit(!ordinary);
}

static void flush_locked(void)
{
    if (!command || (!held.size && !held.failed))
        return;
    int error = held.failed ? -ENOMEM : lane_send(command, &(struct iovec){held.bytes, held.size}, 1);
    if (error)
        outbox_exit(error);
    buffer_reset(&held, KEEP_SIZE);
}

void outbox_put(enum message_type type, uint64_t subject, uint64_t detail, const void *bytes, size_t size)
{
    pthread_mutex_lock(&lock);
    if (!is_muted) {
        frame_append(&held, (struct frame){.size = size, .type = type, .subject = subject, .detail = detail}, bytes);
        count++;
    }
    if (held.size >= HOLD_LIMIT)
        flush_locked();
    pthread_mutex_unlock(&lock);
}

uint64_t outbox_flush(void)
{
    pthread_mutex_lock(&lock);
    flush_locked();
    uint64_t sent = count;
    pthread_mutex_unlock(&lock);
    return sent;
}

void outbox_exit_on_failure(CUresult result, const char *purpose)
{
    if (!result)
        return;
    log_error("a worker cannot %s: the driver gives error %d. See dmesg on this server.", purpose, result);
    outbox_exit(-EIO);
}
