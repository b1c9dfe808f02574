#include "profile/spool.h"

#include "base/compat.h"
#include "base/log.h"
#include "base/map.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

/* A place is an offset in the file, with the number of forks above it. */
enum { GROWTH = 1 << 20, OFFSET_BITS = 40 };

static char folder[PATH_MAX - NAME_MAX];
static size_t limit;
static _Thread_local uint32_t thread;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static struct spool_header *_Atomic header;
static char path[PATH_MAX];
static size_t reserved; /* the file's size */
static bool tried, full;
static struct map names;
static uint64_t forks;

static void leave_to_parent(void)
{
    lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    header = NULL;
    reserved = thread = 0;
    tried = full = false;
    names = (struct map){0};
    forks++;
}

bool spool_init(void)
{
    const char *wanted = getenv(SPOOL_FOLDER_VARIABLE), *bytes = getenv(SPOOL_LIMIT_VARIABLE);
    if (!wanted || !*wanted || !bytes)
        return false;
    snprintf(folder, sizeof folder, "%s", wanted);
    limit = MIN(strtoull(bytes, NULL, 10), 1ULL << OFFSET_BITS);
    return limit >= sizeof(struct spool_header) && pthread_atfork(NULL, NULL, leave_to_parent) == 0;
}

/* Disk space is taken before it is written, since a full disk would otherwise raise SIGBUS in the program. The file is
 * opened each time, because the program may close descriptors that it does not know. */
static bool grow_locked(void)
{
    size_t more = MIN((size_t)GROWTH, limit - reserved);
    int saved = errno, fd = more ? open(path, O_RDWR | O_CLOEXEC) : -1;
    bool grown = fd >= 0 && posix_fallocate(fd, (off_t)reserved, (off_t)more) == 0;
    if (fd >= 0)
        close(fd);
    reserved += grown ? more : 0;
    errno = saved;
    return grown;
}

static bool open_locked(void)
{
    if (tried)
        return header != NULL;
    tried = true;
    snprintf(path, sizeof path, "%s/XXXXXX" SPOOL_SUFFIX, folder);
    int fd = mkostemps(path, sizeof SPOOL_SUFFIX - 1, O_CLOEXEC);
    struct spool_header *mapped =
        fd >= 0 && grow_locked() ? mmap(NULL, limit, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (fd >= 0)
        close(fd);
    if (mapped == MAP_FAILED) {
        log_warn("the profile leaves out process %d, which cannot write to \"%s\". Set TMPDIR to a folder with room.",
                 getpid(), folder);
        return false;
    }
    mapped->pid = (uint64_t)getpid();
    snprintf(mapped->program, sizeof mapped->program, "%s", program_invocation_short_name);
    memcpy(mapped->magic, SPOOL_MAGIC, sizeof mapped->magic);
    header = mapped;
    return true;
}

/* Returns room for a record, which counts once `used` covers it. After one is dropped all are, so that no record lacks
 * its name. */
static void *room_locked(size_t size)
{
    if (!open_locked())
        return NULL;
    while (!full && sizeof *header + header->used + size > reserved)
        full = !grow_locked();
    return full ? NULL : (uint8_t *)(header + 1) + header->used;
}

/* Pairs with the reader's load of `used`, for a process that outlives the run. */
static void commit_locked(size_t size)
{
    atomic_store_explicit(&header->used, header->used + size, memory_order_release);
}

uint64_t spool_name(const char *text)
{
    size_t length;
    uint64_t name = record_name_of(text, &length);
    pthread_mutex_lock(&lock);
    void *room = map_get(&names, name) ? NULL : room_locked(record_name_size(length));
    if (room) {
        record_write_name(room, name, text, length);
        commit_locked(record_name_size(length));
        map_put(&names, name, 1);
    }
    pthread_mutex_unlock(&lock);
    return name;
}

uint64_t spool_add(const struct record *record)
{
    pthread_mutex_lock(&lock);
    uint8_t *room = room_locked(record->size);
    uint64_t place = room ? forks << OFFSET_BITS | (uint64_t)(room - (uint8_t *)header) : 0;
    if (room) {
        memcpy(room, record, record->size);
        commit_locked(record->size);
    } else if (header) {
        header->counters[SPOOL_DROPPED]++;
    }
    pthread_mutex_unlock(&lock);
    return place;
}

void spool_end_range(uint64_t place, int64_t end)
{
    uint64_t offset = place & ((1ULL << OFFSET_BITS) - 1);
    pthread_mutex_lock(&lock);
    if (header && place >> OFFSET_BITS == forks && offset >= sizeof *header && offset % RECORD_ALIGNMENT == 0 &&
        offset + sizeof(struct record) <= sizeof *header + header->used) {
        struct record *range = (struct record *)((uint8_t *)header + offset);
        if ((range->type == RECORD_RANGE || range->type == RECORD_SPAN) && !range->end)
            range->end = end;
    }
    pthread_mutex_unlock(&lock);
}

void spool_count(enum spool_counter counter, uint64_t amount)
{
    if (!header) {
        pthread_mutex_lock(&lock);
        open_locked();
        pthread_mutex_unlock(&lock);
    }
    if (header)
        header->counters[counter] += amount;
}

uint32_t spool_thread(void)
{
    if (!thread) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        thread = (uint32_t)gettid();
        spool_add(&(struct record){RECORD_THREAD, sizeof(struct record), thread, spool_name(name), 0, 0});
    }
    return thread;
}
