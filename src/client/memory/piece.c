#include "client/memory/piece.h"

#include "client/memory/pointer_scan.h"
#include "client/memory/transfer.h"
#include "wire/frame.h"

#include <stdlib.h>
#include <sys/param.h>

enum { BUFFERS = 32, STEP = 256 << 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static uint8_t *buffers[BUFFERS];
static uint64_t transfers[BUFFERS]; /* a buffer is free once its transfer has ended */

/* The worker learns of the transfer only later, so the buffer can be filled after it has begun. */
static uint64_t claim(size_t size, int64_t timeout_us, uint8_t **buffer)
{
    uint64_t transfer = 0;
    pthread_mutex_lock(&lock);
    int index = transfer_await_any(transfers, BUFFERS, timeout_us);
    if (index >= 0 && (buffers[index] || (buffers[index] = malloc(UPLOAD_PIECE_LIMIT)))) {
        *buffer = buffers[index];
        struct transfer line = {.first = *buffer, .width = size, .height = 1, .depth = 1, .scanned = true};
        transfer = transfers[index] = transfer_begin(&line);
    }
    pthread_mutex_unlock(&lock);
    return transfer;
}

/* Each step is copied while its scan still has it in the core's cache. */
uint64_t piece_take(const uint8_t *bytes, size_t size, size_t readable, int64_t timeout_us)
{
    uint8_t *buffer = NULL;
    uint64_t transfer = claim(size, timeout_us, &buffer);
    for (size_t done = 0, step; transfer && done < size; done += step) {
        step = MIN(size - done, STEP);
        pointer_scan(bytes + done, MIN(step + sizeof(uint64_t) - 1, readable - done), MATCH_DATA);
        memcpy(buffer + done, bytes + done, step);
    }
    return transfer;
}
