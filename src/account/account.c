#include "account/account.h"

#include "base/deadline.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CHARGE_ATTEMPTS = 64, LEAVING_US = 10000000, LEAVING_NAP_US = 1000 };

static _Atomic(struct account *) attached;
static struct account_slot *own; /* published by the store to `attached` */

static struct account *map(int fd)
{
    void *mapping = mmap(NULL, sizeof(struct account), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

struct account *account_create(int *fd)
{
    *fd = memfd_create("yonder-account", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return NULL;
    struct account *account = NULL;
    /* Sealed, so that no worker can shrink it and kill the server with SIGBUS. */
    if (ftruncate(*fd, sizeof *account) == 0 && fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        account = map(*fd);
    if (!account) {
        close(*fd);
        return NULL;
    }
    for (unsigned device = 0; device <= ACCOUNT_HOST; device++)
        account->terms[device].limit = UINT64_MAX;
    return account;
}

void account_destroy(struct account *account)
{
    munmap(account, sizeof *account);
}

struct account_slot *account_attach(int fd, unsigned slot)
{
    errno = EINVAL;
    struct account *account = slot < ACCOUNT_SLOTS ? map(fd) : NULL;
    if (!account)
        return NULL;
    own = &account->slots[slot];
    attached = account;
    return own;
}

uint64_t account_memory_used(const struct account *account, unsigned device)
{
    uint64_t used = 0;
    unsigned count = account->slot_count;
    for (unsigned slot = 0; slot < count && slot < ACCOUNT_SLOTS; slot++)
        if (__builtin_add_overflow(used, account->slots[slot].memory[device], &used))
            return UINT64_MAX;
    return used;
}

static uint64_t room(const struct account *account, unsigned device)
{
    uint64_t limit = account->terms[device].limit, used = account_memory_used(account, device);
    return limit > used ? limit - used : 0;
}

void account_leave(void)
{
    if (attached)
        own->leaving = true;
}

static void await_leaving_workers(const struct account *account, unsigned device)
{
    int64_t deadline = deadline_in(LEAVING_US);
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        while (account->slots[slot].leaving && account->slots[slot].memory[device] && deadline_in(0) < deadline)
            usleep(LEAVING_NAP_US);
}

/* There is no shared total and no lock, since a worker that died could leave either wrong. Each worker charges its own
 * slot and then adds up all the slots, so of two that race at least one sees the other's charge. One that finds the
 * limit passed takes its charge back and tries again. */
bool account_charge(unsigned device, uint64_t bytes)
{
    const struct account *account = attached;
    if (!account || bytes == 0)
        return true;
    if (device > ACCOUNT_HOST)
        return false;
    if (bytes > room(account, device))
        await_leaving_workers(account, device);
    for (int attempt = 0; attempt < CHARGE_ATTEMPTS; attempt++) {
        if (bytes > room(account, device))
            continue; /* the room may be taken only by another worker's charge that is about to be taken back */
        own->memory[device] += bytes;
        if (account_memory_used(account, device) <= account->terms[device].limit)
            return true;
        own->memory[device] -= bytes;
    }
    return false;
}

void account_overdraw(unsigned device, uint64_t bytes)
{
    if (attached && device <= ACCOUNT_HOST)
        own->memory[device] += bytes;
}

void account_refund(unsigned device, uint64_t bytes)
{
    account_overdraw(device, -bytes);
}

bool account_is_within(unsigned device)
{
    const struct account *account = attached;
    return !account || device > ACCOUNT_HOST || account_memory_used(account, device) <= account->terms[device].limit;
}

bool account_is_limited(void)
{
    const struct account *account = attached;
    for (unsigned device = 0; account && device < ACCOUNT_MAX_DEVICES; device++)
        if (account->terms[device].limit != UINT64_MAX)
            return true;
    return false;
}

void account_adjust_memory(unsigned device, uint64_t *available, uint64_t *total)
{
    const struct account *account = attached;
    if (!account || device > ACCOUNT_HOST)
        return;
    if (account->terms[device].limit != UINT64_MAX)
        await_leaving_workers(account, device);
    uint64_t size = account->terms[device].size, left = room(account, device);
    if (size && size < *total)
        *total = size;
    if (left < *available)
        *available = left;
}

void account_set_busy(unsigned device, bool busy)
{
    if (!attached || device >= ACCOUNT_MAX_DEVICES)
        return;
    uint64_t word = own->busy[device];
    while ((word & 1) != busy &&
           !atomic_compare_exchange_weak(&own->busy[device], &word, ((uint64_t)deadline_in(0) - word / 2) * 2 + busy))
        continue;
}

uint64_t account_busy_us(const struct account_slot *slot, unsigned device, int64_t now_us)
{
    uint64_t word = slot->busy[device];
    if (!(word & 1))
        return word / 2;
    return (uint64_t)now_us > word / 2 ? (uint64_t)now_us - word / 2 : 0;
}

bool account_is_contended(unsigned device)
{
    const struct account *account = attached;
    return account && device < ACCOUNT_MAX_DEVICES && account->terms[device].contended;
}

bool account_is_held(unsigned device)
{
    const struct account *account = attached;
    return account && device < ACCOUNT_MAX_DEVICES && account->terms[device].held;
}

bool account_await_turn(unsigned device, int64_t timeout_us)
{
    if (!account_is_held(device))
        return true;
    struct account *account = attached;
    const struct timespec timeout = {timeout_us / 1000000, timeout_us % 1000000 * 1000};
    own->waiting[device]++;
    syscall(SYS_futex, &account->terms[device].held, FUTEX_WAIT, 1, timeout_us < 0 ? NULL : &timeout);
    own->waiting[device]--;
    return !account_is_held(device);
}

void account_hold(struct account *account, unsigned device, bool held)
{
    atomic_uint *word = &account->terms[device].held;
    if (*word != held && atomic_exchange(word, held))
        syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

void account_lift_holds(void)
{
    struct account *account = attached;
    for (unsigned device = 0; account && device < ACCOUNT_MAX_DEVICES; device++) {
        account->terms[device].contended = false;
        account_hold(account, device, false);
    }
}

void account_set_client(uint32_t pid, uint64_t pid_namespace)
{
    if (!attached)
        return;
    own->client_pid = pid;
    own->client_pid_namespace = pid_namespace;
}

void account_count_context(unsigned device, int change)
{
    static atomic_int counts[ACCOUNT_MAX_DEVICES];
    if (!attached || device >= ACCOUNT_MAX_DEVICES)
        return;
    /* The bit flips whenever the count leaves 0 or comes back to it. Flips commute, so threads need no lock. */
    int before = atomic_fetch_add(&counts[device], change);
    if ((before == 0) != (before + change == 0))
        own->contexts ^= 1U << device;
}

void account_count_round_trip(void)
{
    if (attached)
        atomic_fetch_add_explicit(&own->round_trips, 1, memory_order_relaxed);
}
