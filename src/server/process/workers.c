#include "server/process/workers.h"

#include "base/compat.h"
#include "base/log.h"
#include "link/core/net.h"
#include "link/direct.h"
#include "server/process/dialer.h"
#include "server/process/launch.h"
#include "server/process/listing.h"
#include "server/process/module_cache.h"

#include <errno.h>
#include <event2/event.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LEAVING_S = 3,
    /* Two processes that start NVIDIA's driver at once slow each other. So a warm worker is replaced only after the
     * client's own worker has had this long. */
    REFILL_DELAY_S = 1,
    TRIM_PERIOD_S = 60,
    GOODBYES_US = 1000000,
};

enum worker_state { WORKER_WARM, WORKER_SERVING, WORKER_LEAVING };

struct worker {
    LIST_ENTRY(worker) entry;
    struct workers *workers;
    enum worker_state state;
    struct launch launch;
    struct process process;
    struct link_grant grant;
    struct event *grace, *client_gone;
    struct event *death; /* of an adopted one, which is not our child */
    bool recorded;
    struct key key;      /* its client's */
    struct lease *lease; /* null until it has a client */
    unsigned slot;
    uint8_t ticket[16];
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    uint32_t attempts[PROTOCOL_DIRECT + 1];
};

struct workers {
    struct event_base *events;
    const struct server_config *config;
    LIST_HEAD(, worker) all;
    unsigned counts[WORKER_LEAVING + 1];
    struct event *refill, *stop_warm, *trim;
    char last_tenants[ACCOUNT_MAX_DEVICES][64];
    struct state *state;
};

static void start_timer(struct event *timer, unsigned seconds)
{
    evtimer_add(timer, &(struct timeval){.tv_sec = seconds});
}

static void set_state(struct worker *worker, enum worker_state state)
{
    worker->workers->counts[worker->state]--;
    worker->workers->counts[state]++;
    worker->state = state;
}

static void notify(const struct worker *worker, char packet)
{
    send(worker->process.control_fd, &packet, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void list_processes(const struct worker *asker, const struct process_question *question)
{
    struct process_answer answer = {.serial = question->serial};
    const struct worker *worker;
    LIST_FOREACH (worker, &asker->workers->all, entry)
        if (worker->state == WORKER_SERVING)
            listing_add(&answer, question, asker->lease, worker->lease, worker->slot, worker->process.pid);
    send(asker->process.control_fd, &answer, sizeof answer, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A worker's packet is a question or a request, after which more may come, or else says that its client has gone. */
static void on_packet(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct worker *worker = context;
    union {
        struct process_question question;
        struct direct_request request;
    } packet;
    ssize_t size = recv(fd, &packet, sizeof packet, MSG_DONTWAIT);
    if (size == sizeof packet.question) {
        list_processes(worker, &packet.question);
        event_add(worker->client_gone, NULL);
    } else if (size == sizeof packet.request) {
        dialer_start(&packet.request, &worker->key, worker->lease, fd);
        event_add(worker->client_gone, NULL);
    } else if (size > 0) {
        worker_release(worker);
    }
}

static void on_grace_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct worker *worker = context;
    log_info("worker %d is not needed any more and has not ended; killing it.", worker->process.pid);
    kill(-worker->process.pid, SIGKILL);
}

static void close_channel(struct worker *worker)
{
    if (worker->client_gone)
        event_free(worker->client_gone);
    worker->client_gone = NULL;
    if (worker->process.control_fd >= 0)
        close(worker->process.control_fd);
    worker->process.control_fd = -1;
}

static void dismiss(struct worker *worker)
{
    set_state(worker, WORKER_LEAVING);
    /* The packet is needed: a channel that merely closes tells the worker that the server has gone, and it would wait
     * to be adopted. */
    notify(worker, PROTOCOL_CLIENT_GONE);
    close_channel(worker);
    start_timer(worker->grace, LEAVING_S);
}

static void forget(struct worker *worker)
{
    LIST_REMOVE(worker, entry);
    worker->workers->counts[worker->state]--;
    close_channel(worker);
    event_free(worker->grace);
    if (worker->death) {
        int pidfd = event_get_fd(worker->death);
        event_free(worker->death);
        close(pidfd);
    }
    launch_clean_up(&worker->process);
    if (worker->recorded)
        state_drop_worker(worker->workers->state, worker->process.pid);
    if (worker->lease) {
        lease_free_slot(worker->lease, worker->slot);
        lease_table_release(worker->lease);
    }
    explicit_bzero(worker, sizeof *worker);
    free(worker);
}

static struct worker *start(struct workers *workers, const struct launch *launch)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->workers = workers;
    worker->launch = *launch;
    worker->launch.lasting = workers->state->folder >= 0;
    worker->grace = evtimer_new(workers->events, on_grace_over, worker);
    if (!worker->grace || launch_worker(workers->config, &worker->launch, &worker->grant, &worker->process) < 0) {
        if (worker->grace)
            event_free(worker->grace);
        free(worker);
        return NULL;
    }
    LIST_INSERT_HEAD(&workers->all, worker, entry);
    workers->counts[worker->state]++;
    log_debug("started worker %d%s.", worker->process.pid, launch->warm ? " ahead of its client" : "");
    return worker;
}

static bool is_warm_on(const struct worker *worker, unsigned device)
{
    return worker->state == WORKER_WARM && worker->launch.devices.numbers[0] == device;
}

/* A worker enters its sandbox before it loads the driver, so a warm one can serve only the tenant that it was started
 * for. That is the tenant that last used the device. */
static void refill_device(struct workers *workers, unsigned device)
{
    const struct tenant_table *tenants = &workers->config->tenants;
    const struct tenant *likely = tenants_find(tenants, workers->last_tenants[device]);
    struct launch launch = {.kind = REQUEST_CUDA, .devices = {1, {(uint8_t)device}}, .warm = true};
    snprintf(launch.tenant, sizeof launch.tenant, "%s", likely ? likely->name : tenants->keys->tenant);
    unsigned count = 0;
    for (struct worker *worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry)) {
        if (is_warm_on(worker, device) && strcmp(worker->launch.tenant, launch.tenant) != 0)
            dismiss(worker);
        count += is_warm_on(worker, device);
    }
    while (count < workers->config->warm_workers && start(workers, &launch))
        count++;
}

/* A warm worker that fails is replaced only when a client comes or goes, so a broken driver is not tried for ever. */
static void refill(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct workers *workers = context;
    for (unsigned device = 0; device < workers->config->inventory.count; device++)
        refill_device(workers, device);
    start_timer(workers->stop_warm, workers->config->warm_idle_s);
}

static void stop_warm(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct workers *workers = context;
    if (workers->counts[WORKER_SERVING] > 0)
        return;
    for (struct worker *worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry))
        if (worker->state == WORKER_WARM)
            dismiss(worker);
}

static void trim_cache(const struct server_config *config, const char *tenant)
{
    if (*config->cache_folder)
        module_cache_trim(config->cache_folder, tenant, config->cache_size);
}

static void trim_caches(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct workers *workers = context;
    for (size_t i = 0; i < workers->config->tenants.tenant_count; i++)
        trim_cache(workers->config, workers->config->tenants.all[i].name);
    if (workers->counts[WORKER_SERVING] > 0)
        start_timer(workers->trim, TRIM_PERIOD_S);
}

struct workers *workers_create(struct event_base *events, const struct server_config *config, struct state *state)
{
    struct workers *workers = calloc(1, sizeof *workers);
    if (!workers)
        return NULL;
    workers->events = events;
    workers->config = config;
    workers->state = state;
    workers->refill = evtimer_new(events, refill, workers);
    workers->stop_warm = evtimer_new(events, stop_warm, workers);
    workers->trim = evtimer_new(events, trim_caches, workers);
    if (!workers->refill || !workers->stop_warm || !workers->trim) {
        workers_destroy(workers);
        return NULL;
    }
    trim_caches(-1, 0, workers);
    refill(-1, 0, workers);
    return workers;
}

/* The client of a worker that is killed, with no server left to ask, would wait for the whole grace period. A worker
 * answers this packet once it has said goodbye to its client. */
static void await_goodbyes(struct workers *workers)
{
    struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry)
        if (worker->state == WORKER_SERVING)
            notify(worker, PROTOCOL_CLIENT_GONE);
    int64_t deadline = deadline_in(GOODBYES_US);
    LIST_FOREACH (worker, &workers->all, entry)
        if (worker->state == WORKER_SERVING)
            poll(&(struct pollfd){.fd = worker->process.control_fd, .events = POLLIN}, 1,
                 (int)(deadline_left(deadline) / 1000));
}

void workers_destroy(struct workers *workers)
{
    await_goodbyes(workers);
    struct worker *worker;
    for (worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry))
        kill(-worker->process.pid, SIGKILL);
    for (struct worker *next = LIST_FIRST(&workers->all); (worker = next);) {
        next = LIST_NEXT(worker, entry);
        if (worker->death)
            poll(&(struct pollfd){.fd = event_get_fd(worker->death), .events = POLLIN}, 1, LEAVING_S * 1000);
        else
            waitpid(worker->process.pid, NULL, 0);
        if (worker->lease)
            trim_cache(workers->config, worker->lease->key.tenant);
        forget(worker);
    }
    struct event *timers[] = {workers->refill, workers->stop_warm, workers->trim};
    for (int i = 0; i < 3; i++)
        if (timers[i])
            event_free(timers[i]);
    free(workers);
}

void workers_hand_over(struct workers *workers)
{
    for (struct worker *worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry)) {
        if (worker->state == WORKER_SERVING && worker->recorded)
            continue;
        kill(-worker->process.pid, SIGKILL);
        launch_clean_up(&worker->process);
    }
}

static void finish(struct worker *worker)
{
    kill(-worker->process.pid, SIGKILL); /* any processes that it has left in its group */
    if (worker->state == WORKER_SERVING)
        worker_release(worker);
    if (worker->lease)
        trim_cache(worker->workers->config, worker->lease->key.tenant);
    forget(worker);
}

static void log_end(const struct worker *worker, const siginfo_t *end)
{
    /* A client may leave because its worker has crashed, and be seen to leave first. */
    bool crashed = end->si_code != CLD_EXITED && end->si_status != SIGKILL;
    enum log_level level = worker->state == WORKER_LEAVING && !crashed ? LOG_LEVEL_INFO : LOG_LEVEL_WARN;
    if (end->si_code != CLD_EXITED)
        log_line(level, "worker %d was ended by a signal: %s.", worker->process.pid, strsignal(end->si_status));
    else
        log_line(end->si_status ? level : LOG_LEVEL_INFO, "worker %d exited with status %d.", worker->process.pid,
                 end->si_status);
}

/* For a worker that has died while it served. One that was `killed` from outside the server did not fail by itself:
 * somebody, or the kernel when memory ran out, wants the job gone. */
static void note_death(const struct worker *worker, bool killed, const char *how)
{
    struct lease *lease = worker->lease;
    reasons_note(&lease->table->reasons, worker->key.tenant, worker->ticket, "has lost this program's worker: %s", how);
    if (killed && worker->launch.kind == REQUEST_CUDA && lease->cuda_workers == 1)
        lease->workers_killed_at = deadline_in(0);
}

static void note_signal(const struct worker *worker, int number)
{
    char how[80];
    bool killed = number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP;
    snprintf(how, sizeof how, "it %s (%s)", killed ? "was killed there" : "crashed", strsignal(number));
    note_death(worker, killed, how);
}

void workers_reap(struct workers *workers)
{
    for (;;) {
        siginfo_t end = {0};
        if (waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT) < 0 || end.si_pid == 0)
            return;
        struct worker *worker = LIST_FIRST(&workers->all);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see LIST_REMOVE change the head
        while (worker && worker->process.pid != end.si_pid)
            worker = LIST_NEXT(worker, entry);
        /* The process is collected only after its group has been killed, since until then no other can get its id. */
        if (worker) {
            log_end(worker, &end);
            if (worker->state == WORKER_SERVING && end.si_code != CLD_EXITED)
                note_signal(worker, end.si_status);
            finish(worker);
        }
        waitpid(end.si_pid, NULL, 0);
    }
}

void workers_expect_client(struct workers *workers)
{
    start_timer(workers->refill, 0);
}

/* Returns the oldest warm worker that fits, which has had the longest to get ready, or null. */
static struct worker *find_warm(struct workers *workers, const struct launch *launch)
{
    struct worker *oldest = NULL;
    if (launch->kind != REQUEST_CUDA || launch->server_index != 0 || launch->devices.count != 1)
        return NULL;
    snprintf(workers->last_tenants[launch->devices.numbers[0]], sizeof *workers->last_tenants, "%s", launch->tenant);
    for (struct worker *worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry))
        if (is_warm_on(worker, launch->devices.numbers[0]) && strcmp(worker->launch.tenant, launch->tenant) == 0)
            oldest = worker;
    return oldest;
}

/* Makes the worker serve a client with this key, under the lease, with the record's ticket and slot. */
static void begin_service(struct worker *worker, const struct worker_record *record, const struct key *key,
                          struct lease *lease)
{
    struct workers *workers = worker->workers;
    set_state(worker, WORKER_SERVING);
    worker->lease = lease;
    worker->slot = record->slot;
    lease->references++;
    lease->processes += record->kind == REQUEST_CUDA;
    worker->key = *key;
    worker->client_gone = event_new(workers->events, worker->process.control_fd, EV_READ, on_packet, worker);
    if (worker->client_gone)
        event_add(worker->client_gone, NULL);
    memcpy(worker->ticket, record->ticket, sizeof worker->ticket);
    memcpy(worker->secret, record->secret, sizeof worker->secret);
    if (!evtimer_pending(workers->trim, NULL))
        start_timer(workers->trim, TRIM_PERIOD_S);
    log_info("worker %d serves tenant \"%s\".", worker->process.pid, lease->key.tenant);
}

/* Assigns the worker its client. Its record is saved first, so that if this server dies in between, the next still
 * finds it. */
static bool tell(struct worker *worker, struct worker_record *record, const struct lease *lease)
{
    if (!worker)
        return false;
    struct state *state = worker->workers->state;
    record->pid = worker->process.pid;
    snprintf(record->scratch, sizeof record->scratch, "%s", worker->process.scratch);
    int listener = state_save_worker(state, record), channel = worker->process.control_fd;
    worker->recorded = listener >= 0;
    struct assignment assignment = {
        .grant = worker->grant, .slot = record->slot, .grace_s = (uint32_t)net_grace_s(), .adoptable = listener >= 0};
    memcpy(assignment.secret, record->secret, sizeof assignment.secret);
    const char *tenant = assignment.grant.tenant;
    bool told = HMAC(EVP_sha256(), state->secret, sizeof state->secret, (const uint8_t *)tenant, strlen(tenant),
                     assignment.grant.tenant_secret, NULL) &&
                direct_derive_shared_secret(&lease->key, assignment.network_secret) &&
                net_send_descriptor(channel, &assignment, sizeof assignment, lease->account_fd) == 0 &&
                (listener < 0 || net_send_descriptor(channel, "", 1, listener) == 0);
    if (listener >= 0)
        close(listener);
    if (!told)
        dismiss(worker);
    return told;
}

enum verdict workers_assign(struct workers *workers, const struct admission_request *request, const struct key *key,
                            struct lease *lease, struct admission_reply *reply)
{
    enum request_kind kind = request->kind;
    struct launch launch = {
        .kind = kind, .devices = lease->devices, .server_index = kind == REQUEST_CUDA ? request->server_index : 0};
    snprintf(launch.tenant, sizeof launch.tenant, "%s", lease->key.tenant);
    if (workers->counts[WORKER_SERVING] >= workers->config->max_clients)
        return VERDICT_FULL;
    struct worker_record record = {.lease = lease->id, .kind = kind};
    key_identity(key, record.key);
    if (getentropy(record.ticket, sizeof record.ticket) < 0 || getentropy(record.secret, sizeof record.secret) < 0)
        return VERDICT_NO_WORKER;
    int slot = lease_take_slot(lease, kind);
    if (slot < 0)
        return VERDICT_FULL;
    record.slot = (unsigned)slot;
    struct worker *worker = request->cold ? NULL : find_warm(workers, &launch);
    if (!tell(worker, &record, lease)) {
        worker = start(workers, &launch);
        if (!tell(worker, &record, lease)) {
            lease_free_slot(lease, record.slot);
            return VERDICT_NO_WORKER;
        }
    }
    begin_service(worker, &record, key, lease);
    memcpy(reply->ticket, record.ticket, sizeof reply->ticket);
    memcpy(reply->secret, record.secret, sizeof reply->secret);
    if (!evtimer_pending(workers->refill, NULL))
        start_timer(workers->refill, REFILL_DELAY_S);
    return VERDICT_OK;
}

static void on_death(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct worker *worker = context;
    log_info("worker %d has ended.", worker->process.pid);
    /* Only a parent learns how a process ended. A worker that ends in good order says first that its client has gone.
     */
    if (worker->state == WORKER_SERVING && recv(worker->process.control_fd, &(char){0}, 1, MSG_DONTWAIT) <= 0)
        note_death(worker, true, "it was killed there, or crashed");
    finish(worker);
}

bool workers_adopt(struct workers *workers, const struct worker_record *record, const struct key *key,
                   struct lease *lease, int control_fd)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return false;
    int pidfd = (int)syscall(SYSCALL_PIDFD_OPEN, record->pid, 0);
    *worker = (struct worker){
        .workers = workers,
        .launch.kind = record->kind,
        .process = {.pid = record->pid, .control_fd = control_fd},
        .grace = evtimer_new(workers->events, on_grace_over, worker),
        .death = pidfd < 0 ? NULL : event_new(workers->events, pidfd, EV_READ, on_death, worker),
        .recorded = true,
    };
    if (!worker->grace || !worker->death || event_add(worker->death, NULL) < 0 ||
        !lease_retake_slot(lease, record->slot, record->kind)) {
        if (worker->grace)
            event_free(worker->grace);
        if (worker->death)
            event_free(worker->death);
        if (pidfd >= 0)
            close(pidfd);
        free(worker);
        return false;
    }
    snprintf(worker->process.scratch, sizeof worker->process.scratch, "%s", record->scratch);
    LIST_INSERT_HEAD(&workers->all, worker, entry);
    workers->counts[worker->state]++;
    begin_service(worker, record, key, lease);
    return true;
}

void worker_release(struct worker *worker)
{
    dismiss(worker);
    workers_expect_client(worker->workers);
}

static struct worker *find_by_ticket(struct workers *workers, const uint8_t *ticket)
{
    struct worker *worker = LIST_FIRST(&workers->all);
    while (worker && (worker->state != WORKER_SERVING || memcmp(worker->ticket, ticket, sizeof worker->ticket) != 0))
        worker = LIST_NEXT(worker, entry);
    return worker;
}

void workers_release_by_ticket(struct workers *workers, const struct lease *lease,
                               const uint8_t ticket[PROTOCOL_TICKET_SIZE])
{
    struct worker *worker = find_by_ticket(workers, ticket);
    if (worker && worker->lease == lease)
        worker_release(worker);
}

void workers_note_lease_released(struct workers *workers, const struct lease *lease)
{
    struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry)
        if (worker->state == WORKER_SERVING && worker->lease == lease)
            notify(worker, PROTOCOL_LEASE_RELEASED);
}

void workers_kill(struct workers *workers, struct lease *lease, const char *reason)
{
    struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry) {
        if (worker->lease != lease)
            continue;
        reasons_note(&lease->table->reasons, worker->key.tenant, worker->ticket, "%s", reason);
        kill(-worker->process.pid, SIGKILL);
        if (worker->state == WORKER_SERVING)
            worker_release(worker);
    }
}

static bool is_cuda_worker_of(const struct worker *worker, const struct lease *lease)
{
    return worker->state == WORKER_SERVING && worker->lease == lease && worker_kind(worker) == REQUEST_CUDA;
}

unsigned workers_count_cuda(const struct workers *workers, const struct lease *lease)
{
    unsigned count = 0;
    const struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry)
        count += is_cuda_worker_of(worker, lease);
    return count;
}

int workers_open_channels(struct workers *workers, const struct lease *lease, int channels[ACCOUNT_SLOTS])
{
    int count = 0, error = 0;
    const struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry) {
        if (error || !is_cuda_worker_of(worker, lease))
            continue;
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
            error = -errno;
            continue;
        }
        channels[count++] = ends[0];
        error = net_send_descriptor(worker->process.control_fd, &(char){PROTOCOL_MOVE}, 1, ends[1]);
        error = error == -EPIPE || error == -ECONNRESET ? 0 : error;
        close(ends[1]);
    }
    while (error && count > 0)
        close(channels[--count]);
    return error ? error : count;
}

void workers_release_observers(struct workers *workers, const struct lease *lease)
{
    struct worker *worker;
    LIST_FOREACH (worker, &workers->all, entry)
        if (worker->state == WORKER_SERVING && worker->lease == lease && worker_kind(worker) == REQUEST_NVML)
            worker_release(worker);
}

void workers_revoke(struct workers *workers)
{
    for (struct worker *worker = LIST_FIRST(&workers->all); worker; worker = LIST_NEXT(worker, entry)) {
        if (worker->state == WORKER_SERVING && !tenants_has_key(&workers->config->tenants, &worker->key)) {
            log_warn("ending a program of tenant \"%s\", whose key is revoked.", worker->key.tenant);
            worker_release(worker);
        }
        /* A warm worker's sandbox was built before the reload, and does not hide the key files that are new. */
        if (worker->state == WORKER_WARM) {
            dismiss(worker);
            workers_expect_client(workers);
        }
    }
}

struct worker *workers_redeem(struct workers *workers, const struct lane_claim *claim)
{
    struct worker *worker = find_by_ticket(workers, claim->ticket);
    if (worker && claim->index == PROTOCOL_NETWORK)
        return claim_is_signed(claim, worker->secret) ? worker : NULL;
    if (!worker || claim->index > PROTOCOL_DIRECT || claim->attempt <= worker->attempts[claim->index] ||
        !claim_is_signed(claim, worker->secret))
        return NULL;
    worker->attempts[claim->index] = claim->attempt;
    return worker;
}

enum request_kind worker_kind(const struct worker *worker)
{
    return worker->launch.kind;
}

int worker_pass_lane(struct worker *worker, const struct lane_claim *claim, int fd)
{
    return net_send_descriptor(worker->process.control_fd, claim, sizeof *claim, fd);
}
