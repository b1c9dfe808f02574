#include "server/adoption.h"

#include "base/log.h"
#include "base/os/filesystem.h"
#include "link/core/net.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A worker that was given its client just before the restart may still be loading its driver. */
enum { PATIENCE_US = 10000000 };

struct orphan {
    const struct worker_record *record;
    const struct key *key;
    int control_fd, account_fd;
    bool adopted;
};

static void greet(const struct control *control, struct orphan *orphan)
{
    const struct worker_record *record = orphan->record;
    orphan->key = tenants_find_key(&control->table->config->tenants, record->key);
    orphan->account_fd = -1;
    orphan->control_fd =
        orphan->key && state_worker_lives(record) ? state_call_worker(control->table->state, record->pid) : -1;
    if (orphan->control_fd >= 0)
        send(orphan->control_fd, record->secret, sizeof record->secret, MSG_NOSIGNAL);
}

/* The descriptor comes from a tenant's process. It must be sealed against shrinking, or that process could truncate it
 * and crash the server with SIGBUS. */
static bool is_account(int fd)
{
    struct stat about;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &about) == 0 && about.st_size == sizeof(struct account);
}

static void hear(struct orphan *orphan, int64_t deadline)
{
    struct pollfd answer = {.fd = orphan->control_fd, .events = POLLIN};
    if (answer.fd < 0)
        return;
    while (poll(&answer, 1, (int)(deadline_left(deadline) / 1000)) < 0 && errno == EINTR)
        continue;
    int fd = net_receive_descriptor(answer.fd, &(char){0}, 1);
    if (fd >= 0 && is_account(fd))
        orphan->account_fd = fd;
    else if (fd >= 0)
        close(fd);
}

static void adopt(struct control *control, struct orphan *orphan, struct lease *lease)
{
    orphan->adopted = workers_adopt(control->workers, orphan->record, orphan->key, lease, orphan->control_fd);
}

/* Returns whether the lease goes on. */
static bool restore(struct control *control, const struct lease_record *record, struct orphan *orphans, size_t count)
{
    struct lease_table *table = control->table;
    const struct key *holder = tenants_find_key(&table->config->tenants, record->key);
    const struct orphan *first = orphans;
    while (first < orphans + count && (first->record->lease != record->id || first->account_fd < 0))
        first++;
    bool has_workers = first < orphans + count, has_holder = holder && !record->request.implicit;
    struct lease *lease = has_workers || has_holder ? lease_table_restore(table, record, holder ? holder : first->key,
                                                                          has_workers ? first->account_fd : -1)
                                                    : NULL;
    if (!lease) {
        state_drop_lease(table->state, record->id);
        return false;
    }
    for (struct orphan *orphan = orphans; orphan < orphans + count; orphan++)
        if (orphan->record->lease == record->id && orphan->account_fd >= 0)
            adopt(control, orphan, lease);
    lease_clear_vacant_slots(lease);
    metering_recall(control->metering, lease);
    if (has_holder)
        control_await_holder(control, lease);
    bool goes_on = lease->references > 1;
    lease_table_release(lease);
    return goes_on;
}

static void adopt_observer(struct control *control, struct orphan *orphan)
{
    struct lease *lease = lease_table_observe(control->table, orphan->key, &(struct device_list){0}, &(struct fit){0});
    if (!lease)
        return;
    adopt(control, orphan, lease);
    lease_table_release(lease);
}

static void give_up(struct state *state, const struct orphan *orphan)
{
    const struct worker_record *record = orphan->record;
    if (orphan->control_fd >= 0)
        close(orphan->control_fd);
    bool lives = state_worker_lives(record);
    /* A live worker whose lease this server could not read is left running, since a later server may be able to adopt
     * it. */
    if (lives && orphan->account_fd >= 0 && record->lease && state_has_lease(state, record->lease))
        return;
    if (lives && (!orphan->key || orphan->control_fd >= 0))
        log_warn("ending worker %d, %s.", record->pid,
                 orphan->key ? "which cannot be adopted" : "whose key is revoked");
    if (lives)
        kill(-record->pid, SIGKILL);
    if (*record->scratch)
        filesystem_remove_tree(record->scratch);
    state_drop_worker(state, record->pid);
}

void adoption_run(struct control *control)
{
    struct state *state = control->table->state;
    size_t lease_count, count, leases = 0, workers = 0;
    struct lease_record *lease_records = state_read_leases(state, &lease_count);
    struct worker_record *records = state_read_workers(state, &count);
    struct orphan *orphans = calloc(count + 1, sizeof *orphans);
    count = orphans ? count : 0;
    for (size_t i = 0; i < count; i++) {
        orphans[i].record = &records[i];
        greet(control, &orphans[i]);
    }
    int64_t deadline = deadline_in(PATIENCE_US);
    for (size_t i = 0; i < count; i++)
        hear(&orphans[i], deadline);
    control->table->is_adopting = true;
    for (size_t i = 0; i < lease_count; i++)
        leases += restore(control, &lease_records[i], orphans, count);
    control->table->is_adopting = false;
    lease_table_review(control->table);
    for (struct orphan *orphan = orphans; orphan < orphans + count; orphan++) {
        if (!orphan->record->lease && orphan->account_fd >= 0)
            adopt_observer(control, orphan);
        if (!orphan->adopted)
            give_up(state, orphan);
        if (orphan->account_fd >= 0)
            close(orphan->account_fd);
        workers += orphan->adopted;
    }
    if (leases || workers)
        fprintf(stderr, "yonder: adopted %zu lease%s and %zu worker%s\n", leases, leases == 1 ? "" : "s", workers,
                workers == 1 ? "" : "s");
    if (records)
        explicit_bzero(records, count * sizeof *records);
    free(orphans);
    free(records);
    free(lease_records);
}
