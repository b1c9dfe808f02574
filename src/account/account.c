#include "account/account.h"

#include "account/attachment.h"
#include "base/deadline.h"
#include "base/saturate.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LEAVING_US = 10000000, LEAVING_NAP_US = 1000 };

_Atomic(struct account *) account_attached;
struct account_slot *account_own;

/* The last charge of the first device that this thread has tried, if swapping could help it. */
static _Thread_local struct shortage last_charge;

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
    account->swap.resident_limit = account->swap.fixed_limit = UINT64_MAX;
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
    account_own = &account->slots[slot];
    account_attached = account;
    return account_own;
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
    return saturating_sub(limit, used);
}

void account_leave(void)
{
    if (account_attached)
        account_own->leaving = true;
}

static bool holds_memory(const struct account_slot *slot, unsigned device)
{
    return slot->memory[device] || (device == 0 && slot->spill.spilled);
}

void account_await_leaving_workers(const struct account *account, unsigned device)
{
    int64_t deadline = deadline_in(LEAVING_US);
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        while (account->slots[slot].leaving && holds_memory(&account->slots[slot], device) && deadline_in(0) < deadline)
            usleep(LEAVING_NAP_US);
}

/* A refund is a charge of the negated size. */
static void add(unsigned device, uint64_t bytes, uint64_t fixed)
{
    account_own->memory[device] += bytes;
    if (device == 0)
        account_own->swap.fixed += fixed;
}

static bool fits_swap_terms(const struct account *account, unsigned device, uint64_t bytes, uint64_t fixed)
{
    const struct swap_terms *terms = &account->swap;
    if (device != 0 || terms->resident_limit == UINT64_MAX)
        return true;
    return account_resident(account) + bytes <= terms->resident_limit &&
           account_fixed(account) + fixed <= terms->fixed_limit;
}

/* There is no shared total and no lock, since a worker that died could leave either wrong. Each worker charges its own
 * slot and then adds up all the slots, so of two that race at least one sees the other's charge. One that finds the
 * limit passed takes its charge back and tries again. */
static bool charge(unsigned device, uint64_t bytes, bool is_fixed)
{
    const struct account *account = account_attached;
    if (!account || bytes == 0)
        return true;
    if (device > ACCOUNT_HOST)
        return false;
    account_await_thaw(device);
    if (bytes > room(account, device))
        account_await_leaving_workers(account, device);
    uint64_t fixed = is_fixed ? bytes : 0;
    bool charged = false;
    for (int attempt = 0; attempt < ACCOUNT_CHARGE_ATTEMPTS && !charged; attempt++) {
        if (bytes > room(account, device) || !fits_swap_terms(account, device, bytes, fixed))
            continue; /* the room may be taken only by another worker's charge that is about to be taken back */
        add(device, bytes, fixed);
        charged = account_memory_used(account, device) <= account->terms[device].limit &&
                  fits_swap_terms(account, device, 0, 0);
        if (!charged)
            add(device, -bytes, -fixed);
    }
    /* Nothing helps a lease that would pass its own reservation, unless it can spill to make room. */
    if (device == 0) {
        bool is_beyond = !charged && account->terms[0].size && bytes > room(account, 0);
        bool is_hopeless = is_beyond && !(is_fixed && account->spill);
        last_charge = (struct shortage){
            .bytes = is_hopeless ? 0 : bytes, .is_fixed = is_fixed, .is_physical = charged, .is_beyond = is_beyond};
    }
    return charged;
}

bool account_charge(unsigned device, uint64_t bytes)
{
    return charge(device, bytes, true);
}

bool account_charge_swappable(uint64_t bytes)
{
    return charge(0, bytes, false);
}

void account_refund_swappable(uint64_t bytes)
{
    if (account_attached)
        add(0, -bytes, 0);
}

bool account_fix(uint64_t bytes)
{
    const struct account *account = account_attached;
    if (!account)
        return true;
    add(0, 0, bytes);
    if (account_fixed(account) <= account->swap.fixed_limit)
        return true;
    add(0, 0, -bytes);
    last_charge = (struct shortage){.bytes = bytes, .is_fixed = true, .is_resident = true};
    return false;
}

void account_forget_shortage(void)
{
    last_charge.bytes = 0;
}

bool account_last_shortage(struct shortage *out)
{
    *out = last_charge;
    return out->bytes != 0;
}

void account_overdraw(unsigned device, uint64_t bytes)
{
    if (account_attached && device <= ACCOUNT_HOST)
        add(device, bytes, bytes);
}

void account_refund(unsigned device, uint64_t bytes)
{
    account_overdraw(device, -bytes);
}

bool account_is_within(unsigned device)
{
    const struct account *account = account_attached;
    return !account || device > ACCOUNT_HOST || account_memory_used(account, device) <= account->terms[device].limit;
}

bool account_is_limited(void)
{
    const struct account *account = account_attached;
    for (unsigned device = 0; account && device < ACCOUNT_MAX_DEVICES; device++)
        if (account->terms[device].limit != UINT64_MAX)
            return true;
    return false;
}

void account_adjust_memory(unsigned device, uint64_t *available, uint64_t *total)
{
    const struct account *account = account_attached;
    if (!account || device > ACCOUNT_HOST)
        return;
    if (account->terms[device].limit != UINT64_MAX)
        account_await_leaving_workers(account, device);
    uint64_t size = account->terms[device].size, left = room(account, device);
    if (size && size < *total)
        *total = size;
    /* On an overcommitted device, the driver's figure leaves out what swapping would free. */
    if (device == 0 && account->swap.resident_limit != UINT64_MAX)
        *available = *total;
    if (left < *available)
        *available = left;
}

void account_set_busy(unsigned device, bool busy)
{
    if (!account_attached || device >= ACCOUNT_MAX_DEVICES)
        return;
    uint64_t word = account_own->busy[device];
    while ((word & 1) != busy && !atomic_compare_exchange_weak(&account_own->busy[device], &word,
                                                               ((uint64_t)deadline_in(0) - word / 2) * 2 + busy))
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
    const struct account *account = account_attached;
    return account && device < ACCOUNT_MAX_DEVICES && account->terms[device].contended;
}

bool account_yields(unsigned device)
{
    const struct account *account = account_attached;
    return account && device < ACCOUNT_MAX_DEVICES && account->terms[device].yields;
}

static bool is_busy_elsewhere(const struct account *account, unsigned device)
{
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        for (unsigned other = 0; other < ACCOUNT_MAX_DEVICES; other++)
            if (other != device && account->slots[slot].busy[other] & 1)
                return true;
    return false;
}

bool account_is_held(unsigned device)
{
    const struct account *account = account_attached;
    if (!account || device >= ACCOUNT_MAX_DEVICES)
        return false;
    return account->terms[device].held || (account->terms[device].held_if_idle && !is_busy_elsewhere(account, device));
}

void account_set_waiting(unsigned device, bool waiting)
{
    if (account_attached && device < ACCOUNT_MAX_DEVICES)
        account_own->waiting[device] = waiting;
}

void account_lift_holds(void)
{
    if (account_attached)
        account_attached->imports_wait = false;
    struct account *account = account_attached;
    for (unsigned device = 0; account && device < ACCOUNT_MAX_DEVICES; device++) {
        account->terms[device].contended = false;
        account->terms[device].yields = false;
        account->terms[device].held = false;
        account->terms[device].held_if_idle = false;
        account->terms[device].frozen = false;
    }
    if (account)
        account->swap.attended = account->swap.evicted = account->swap.dormant = account->swap.awaits_host = false;
}

void account_set_client(uint32_t pid, uint64_t pid_namespace)
{
    if (!account_attached)
        return;
    account_own->client_pid = pid;
    account_own->client_pid_namespace = pid_namespace;
}

void account_count_context(unsigned device, int change)
{
    static atomic_int counts[ACCOUNT_MAX_DEVICES];
    if (!account_attached || device >= ACCOUNT_MAX_DEVICES)
        return;
    /* The bit flips whenever the count leaves 0 or comes back to it. Flips commute, so threads need no lock. */
    int before = atomic_fetch_add(&counts[device], change);
    if ((before == 0) != (before + change == 0))
        account_own->contexts ^= 1U << device;
}

void account_count_round_trip(void)
{
    if (account_attached)
        atomic_fetch_add_explicit(&account_own->round_trips, 1, memory_order_relaxed);
}

/* ---- IPC */

void account_note_export(void)
{
    struct account *account = account_attached;
    if (account)
        account->has_exported = true;
}

/* Pairs with the server's lease_table_hold_imports: either that sees this import, or this sees the hold. */
void account_note_import(void)
{
    struct account *account = account_attached;
    if (!account)
        return;
    account->has_imported = true;
    while (account->imports_wait)
        pace_sleep(1000);
}
