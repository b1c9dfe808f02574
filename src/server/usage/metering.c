#include "server/usage/metering.h"

#include "base/deadline.h"
#include "base/log.h"
#include "server/lease/checkpoints.h"
#include "server/lease/host_room.h"
#include "server/lease/peers.h"
#include "server/lease/swap.h"
#include "server/process/spawn.h"

#include <errno.h>
#include <event2/event.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Periods, in microseconds. */
enum {
    STEP_URGENT = 250, /* leases of different priorities contend, so a hold should begin within a short kernel or two */
    STEP_CONTENDED = 2000,
    STEP_SWAPPING = 4000,
    STEP_SHARED = 20000, /* two leases have workers on a device, and may start to contend */
    STEP_CALM = 250000,
    STEP_VACANT = 1000000,
    REVIEW_PERIOD = 20000,
    ENERGY_PERIOD = 1000000,
    SENSOR_PATIENCE = 3000000,
    RECORD_PERIOD = 1000000,
    RECORD_PERIOD_VACANT = 60000000,
};

static size_t gather(struct metering *metering, unsigned device)
{
    size_t count = 0;
    struct lease *lease;
    TAILQ_FOREACH (lease, &metering->table->leases, entry) {
        struct claim *claim = lease_claim_on(lease, device);
        if (!claim)
            continue;
        if (count == metering->contender_capacity) {
            struct contender **more = reallocarray(metering->contenders, 2 * count + 8, sizeof *more);
            if (!more)
                break;
            metering->contenders = more;
            metering->contender_capacity = 2 * count + 8;
        }
        metering->contenders[count++] = &claim->contender;
    }
    return count;
}

/* Divides the time for which the lease has just waited for the device among the leases that had it instead. */
static void note_rivals(struct lease_table *table, struct lease *lease, unsigned device, double used_by_all)
{
    const struct contender *own = &lease_claim_on(lease, device)->contender;
    double delay = (own->wanted - own->used) / 1e6 / lease->devices.count, used_by_others = used_by_all - own->used;
    if (delay <= 0 || used_by_others <= 0)
        return;
    struct lease *other;
    TAILQ_FOREACH (other, &table->leases, entry) {
        const struct claim *claim = other == lease ? NULL : lease_claim_on(other, device);
        if (claim && claim->contender.used > 0)
            lease_note_rival(lease, other, delay * claim->contender.used / used_by_others);
    }
}

/* Whether a lease of a higher priority has a process on the device, and so could have work at any moment. */
static bool is_outranked(struct lease_table *table, const struct lease *lease, unsigned device)
{
    struct lease *other;
    TAILQ_FOREACH (other, &table->leases, entry)
        if (other->request.priority > lease->request.priority && other->cuda_workers && lease_claim_on(other, device))
            return true;
    return false;
}

/* Returns how soon the device needs the next step. */
static int step_device(struct metering *metering, unsigned device, double elapsed)
{
    size_t count = gather(metering, device);
    if (count == 0)
        return STEP_VACANT;
    scheduler_step(metering->table->config->scheduler, metering->contenders, count, elapsed);
    double used = 0;
    for (size_t i = 0; i < count; i++)
        used += metering->contenders[i]->used;
    struct lease *lease;
    TAILQ_FOREACH (lease, &metering->table->leases, entry)
        if (lease_claim_on(lease, device))
            note_rivals(metering->table, lease, device, used);
    unsigned occupied = 0, contending = 0;
    bool is_urgent = false;
    TAILQ_FOREACH (lease, &metering->table->leases, entry) {
        struct claim *claim = lease_claim_on(lease, device);
        if (!claim)
            continue;
        double seconds = claim->contender.used / 1e6;
        claim->contender.busy = claim->contender.used = 0;
        claim->unattributed_seconds += seconds;
        metering->devices[device].gpu_seconds += seconds;
        lease_add_usage(lease, (struct usage){.gpu_seconds = seconds});
        if (!lease->account)
            continue;
        unsigned index = (unsigned)(claim - lease->claims);
        lease->account->terms[index].contended = claim->contender.contended;
        lease->account->terms[index].yields = is_outranked(metering->table, lease, device);
        is_urgent |= lease->workers > 0 && claim->contender.is_watched;
        occupied += lease->workers > 0;
        contending += lease->workers > 0 && claim->contender.contended;
    }
    int period = occupied < 2 ? STEP_CALM : contending == occupied ? STEP_CONTENDED : STEP_SHARED;
    bool is_swapping = swap_review(metering->table, device), is_frozen = checkpoints_review(metering->table, device);
    if ((is_swapping || is_frozen) && period > STEP_SWAPPING)
        period = STEP_SWAPPING;
    return is_urgent ? STEP_URGENT : period;
}

static void wake_in(struct metering *metering, int64_t microseconds)
{
    const struct timeval delay = {microseconds / 1000000, microseconds % 1000000};
    evtimer_add(metering->timer, &delay);
}

/* Collects usage and runs the scheduler on every device. Returns how soon the next step is needed. */
static int step(struct metering *metering)
{
    struct lease_table *table = metering->table;
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        lease_collect(lease);
    int64_t now = deadline_in(0);
    double elapsed = fmax((double)(now - metering->stepped_at), 1);
    metering->stepped_at = now;
    int period = STEP_VACANT;
    for (unsigned device = 0; device < table->config->inventory.count; device++)
        period = (int)fmin(period, step_device(metering, device, elapsed));
    host_room_review(table);
    TAILQ_FOREACH (lease, &table->leases, entry) {
        lease_publish_holds(lease, now);
        peers_answer(table, lease);
    }
    if (now - metering->reviewed_at >= REVIEW_PERIOD) {
        metering->reviewed_at = now;
        lease_table_review(table);
    }
    return period;
}

void metering_step(struct metering *metering)
{
    step(metering);
}

double metering_idle_watts(const struct metering *metering, unsigned device)
{
    double configured = metering->table->config->idle_watts;
    return configured >= 0 ? configured : metering->devices[device].energy.learnt_idle_watts;
}

/* Gives the leases the energy that the device has drawn since it was last read, by their time on it. With no counter,
 * `joules` is ignored. */
static void attribute_energy(struct metering *metering, unsigned device, enum energy_source source, double joules)
{
    const struct server_config *config = metering->table->config;
    struct device_usage *counters = &metering->devices[device];
    double seconds = fmax((double)(metering->stepped_at - counters->read_at), 1) / 1e6, used = 0;
    counters->read_at = metering->stepped_at;
    struct lease *lease;
    TAILQ_FOREACH (lease, &metering->table->leases, entry) {
        const struct claim *claim = lease_claim_on(lease, device);
        used += claim ? claim->unattributed_seconds : 0;
    }
    double idle_watts = config->idle_watts;
    if (source == ENERGY_UNKNOWN && config->watts > 0) {
        source = ENERGY_ESTIMATE;
        idle_watts = fmax(idle_watts, 0);
        joules = idle_watts * seconds + (config->watts - idle_watts) * used;
    }
    counters->energy.source = source;
    double work =
        source == ENERGY_UNKNOWN ? 0 : energy_divide(&counters->energy, joules, seconds, used > 0, idle_watts);
    TAILQ_FOREACH (lease, &metering->table->leases, entry) {
        struct claim *claim = lease_claim_on(lease, device);
        if (claim && claim->unattributed_seconds > 0) {
            lease_add_usage(lease, (struct usage){.joules = work * claim->unattributed_seconds / used});
            claim->unattributed_seconds = 0;
        }
    }
}

/* Attributes energy for the devices that the NVML sensor does not read, from RAPL or from the configured watts. */
static void attribute_other_energy(struct metering *metering)
{
    const struct inventory *inventory = &metering->table->config->inventory;
    for (unsigned device = 0; device < inventory->count; device++) {
        double joules = inventory->kind == DEVICE_CPU ? rapl_read(&metering->rapl) : -1;
        if (!metering->devices[device].millijoules)
            attribute_energy(metering, device, joules >= 0 ? ENERGY_RAPL : ENERGY_UNKNOWN, joules);
    }
}

static void stop_sensor(struct metering *metering)
{
    if (metering->sensor)
        event_free(metering->sensor);
    if (metering->sensor_pid > 0)
        close(metering->sensor_fd);
    metering->sensor = NULL;
    metering->sensor_pid = 0;
    for (unsigned device = 0; device < ACCOUNT_MAX_DEVICES; device++)
        metering->devices[device].millijoules = 0;
}

static void on_sensor(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct metering *metering = context;
    struct sensor_reading reading;
    if (recv(fd, &reading, sizeof reading, MSG_DONTWAIT) != sizeof reading) {
        log_warn("cannot read the GPUs' energy through NVML. Give --watts to have it estimated.");
        stop_sensor(metering);
        return;
    }
    metering->sensor_is_asked = false;
    step(metering);
    for (unsigned device = 0; device < metering->table->config->inventory.count; device++) {
        struct device_usage *counters = &metering->devices[device];
        uint64_t before = counters->millijoules, now = reading.millijoules[device];
        counters->millijoules = now;
        if (before && now >= before) {
            attribute_energy(metering, device, ENERGY_NVML, (double)(now - before) / 1e3);
        } else if (now) {
            /* The first reading, or the first since the driver was loaded again, only marks a start. */
            counters->energy.source = ENERGY_NVML;
            counters->read_at = metering->stepped_at;
        }
    }
}

/* Only one question is outstanding at a time, so that an answer is never stale. on_sensor notices a sensor that has
 * died. */
static void ask_sensor(struct metering *metering)
{
    if (metering->sensor && !metering->sensor_is_asked)
        metering->sensor_is_asked = send(metering->sensor_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

/* Waits for a reading. The server does so as it starts and stops, so that no work falls before the first reading or
 * after the last. */
static void await_sensor(struct metering *metering)
{
    ask_sensor(metering);
    struct pollfd answer = {.fd = metering->sensor_fd, .events = POLLIN};
    int64_t deadline = deadline_in(SENSOR_PATIENCE);
    while (metering->sensor && metering->sensor_is_asked && deadline_left(deadline) > 0)
        if (poll(&answer, 1, (int)(deadline_left(deadline) / 1000) + 1) > 0)
            on_sensor(metering->sensor_fd, EV_READ, metering);
}

static void start_sensor(struct metering *metering, struct event_base *events)
{
    const struct inventory *inventory = &metering->table->config->inventory;
    char *argv[ACCOUNT_MAX_DEVICES + 3] = {"/proc/self/exe", SENSOR_COMMAND};
    for (unsigned device = 0; device < inventory->count; device++)
        argv[2 + device] = (char *)inventory->devices[device].uuid;
    metering->sensor_pid = spawn_with_channel(argv, NULL, &metering->sensor_fd);
    if (metering->sensor_pid > 0)
        metering->sensor = event_new(events, metering->sensor_fd, EV_READ | EV_PERSIST, on_sensor, metering);
    if (!metering->sensor || event_add(metering->sensor, NULL) < 0) {
        log_warn("cannot start the process that reads the GPUs' energy. Raise the server's limits.");
        stop_sensor(metering);
    }
}

static void retire(struct metering *metering, struct lease *lease)
{
    struct tenant_total *total = SLIST_FIRST(&metering->tenant_totals);
    while (total && strcmp(total->tenant, lease->key.tenant) != 0)
        total = SLIST_NEXT(total, entry);
    if (!total && (total = calloc(1, sizeof *total))) {
        memcpy(total->tenant, lease->key.tenant, sizeof total->tenant);
        SLIST_INSERT_HEAD(&metering->tenant_totals, total, entry);
    }
    if (total)
        usage_add(&total->usage, &lease->total);
    lease_table_forget(lease);
}

static bool has_its_energy(const struct lease *lease)
{
    for (unsigned i = 0; i < lease->devices.count; i++)
        if (lease->claims[i].unattributed_seconds > 0)
            return false;
    return true;
}

int64_t metering_record_job(struct metering *metering, const char *job)
{
    /* A run's status is known before its lease ends, which waits for its workers to die. */
    const struct lease *lease = TAILQ_FIRST(&metering->table->leases);
    while (lease && (lease->status == LEASE_NO_STATUS || strcmp(lease->request.job, job) != 0))
        lease = TAILQ_NEXT(lease, entry);
    if (lease)
        metering_record(metering);
    /* A run that awaits the next reading of its device would seem cheaper than it was. */
    int64_t unattributed = INT64_MAX;
    TAILQ_FOREACH (lease, &metering->table->leases, entry)
        if (lease->status != LEASE_NO_STATUS && strcmp(lease->request.job, job) == 0 && lease->id < unattributed &&
            !has_its_energy(lease))
            unattributed = lease->id;
    return unattributed;
}

/* The lease as it stands, with the usage that has not been recorded yet. */
static json_t *describe_lease(const struct metering *metering, const struct lease *lease, json_int_t hour)
{
    const struct lease_request *request = &lease->request;
    const struct usage *usage = &lease->unrecorded;
    unsigned first = lease->claims[0].device;
    enum energy_source source = metering->devices[first].energy.source;
    uint64_t reserved = 0;
    for (unsigned i = 0; i < lease->devices.count; i++)
        reserved += lease->claims[i].memory;
    json_t *record =
        json_pack("{s:I, s:s, s:s, s:s, s:s, s:i, s:I, s:I, s:i, s:i, s:f, s:f, s:f, s:i, s:o*, s:f}", "id",
                  (json_int_t)lease->id, "tenant", lease->key.tenant, "program", request->program, "job", request->job,
                  "device", metering->table->config->inventory.devices[first].name, "gpus", lease->devices.count,
                  "memory", (json_int_t)lease->claims[0].memory, "reserved", (json_int_t)reserved, "share",
                  request->share, "exclusive", request->exclusive, "latency", request->latency, "started",
                  lease->started, "ended", lease->ended, "processes", lease->processes, "status",
                  lease->status == LEASE_NO_STATUS ? NULL : json_integer(lease->status), "delayed", lease_delay(lease));
    json_object_update_new(record, owner_to_json(&request->owner));
    json_object_update_new(record, json_pack("{s:s, s:I, s:f}", "priority", priority_name(request->priority), "swaps",
                                             (json_int_t)lease->residence.swaps, "swapped_seconds",
                                             lease->residence.swapped_seconds));
    if (*lease->end_reason)
        json_object_set_new(record, "end_reason", json_string(lease->end_reason));
    json_object_update_new(
        record,
        json_pack("{s:I, s:f, s:f, s:I, s:I, s:I, s:o*, s:i}", "hour", hour, "lease_seconds", usage->lease_seconds,
                  "gpu_seconds", usage->gpu_seconds, "bytes_sent", (json_int_t)usage->bytes_sent, "bytes_received",
                  (json_int_t)usage->bytes_received, "round_trips", (json_int_t)usage->round_trips, "joules",
                  source == ENERGY_UNKNOWN ? NULL : json_real(usage->joules), "estimated", source == ENERGY_ESTIMATE));
    return record;
}

/* Hands the recorder what has been used since the last time, and frees the ended leases whose energy is known. */
static void record(struct metering *metering)
{
    const struct inventory *inventory = &metering->table->config->inventory;
    json_int_t hour = time(NULL) / 3600 * 3600;
    json_t *records = json_array();
    metering->recorded_at = metering->stepped_at;
    for (struct lease *lease = TAILQ_FIRST(&metering->table->leases), *next; lease; lease = next) {
        next = TAILQ_NEXT(lease, entry);
        if (json_array_append_new(records, describe_lease(metering, lease, hour)) < 0)
            continue;
        lease->unrecorded = (struct usage){0};
        if (lease->state == LEASE_ENDED && has_its_energy(lease))
            retire(metering, lease);
    }
    for (unsigned device = 0; device < inventory->count; device++) {
        struct device_usage *counters = &metering->devices[device];
        double joules = counters->energy.idle_joules - counters->recorded_idle_joules;
        if (joules > 0 &&
            json_array_append_new(
                records, json_pack("{s:I, s:s, s:i, s:f}", "hour", hour, "device", inventory->devices[device].uuid,
                                   "estimated", counters->energy.source == ENERGY_ESTIMATE, "joules", joules)) == 0)
            counters->recorded_idle_joules = counters->energy.idle_joules;
    }
    recorder_add(metering->recorder, records);
}

void metering_recall(struct metering *metering, struct lease *lease)
{
    json_t *totals = recorder_lease_totals(metering->recorder, lease->id);
    lease->earlier = (struct usage){
        .gpu_seconds = json_number_value(json_object_get(totals, "gpu_seconds")),
        .joules = json_number_value(json_object_get(totals, "joules")),
        .bytes_sent = (uint64_t)json_number_value(json_object_get(totals, "bytes_sent")),
        .bytes_received = (uint64_t)json_number_value(json_object_get(totals, "bytes_received")),
        .round_trips = (uint64_t)json_number_value(json_object_get(totals, "round_trips")),
    };
    for (unsigned i = 0; i < lease->devices.count; i++)
        lease->claims[i].contender.delayed = 1e6 * json_number_value(json_object_get(totals, "delayed"));
    lease->residence.swaps = (uint64_t)json_number_value(json_object_get(totals, "swaps"));
    lease->residence.swapped_seconds = json_number_value(json_object_get(totals, "swapped_seconds"));
    json_decref(totals);
}

void metering_record(struct metering *metering)
{
    step(metering);
    attribute_other_energy(metering);
    record(metering);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct metering *metering = context;
    wake_in(metering, step(metering));
    if (metering->stepped_at - metering->attributed_at >= ENERGY_PERIOD) {
        metering->attributed_at = metering->stepped_at;
        ask_sensor(metering);
        attribute_other_energy(metering);
    }
    bool vacant = TAILQ_EMPTY(&metering->table->leases);
    if (metering->stepped_at - metering->recorded_at >= (vacant ? RECORD_PERIOD_VACANT : RECORD_PERIOD))
        record(metering);
}

static void on_change(void *context)
{
    struct metering *metering = context;
    event_active(metering->timer, EV_TIMEOUT, 0);
}

struct metering *metering_create(struct event_base *events, struct lease_table *table)
{
    const struct server_config *config = table->config;
    struct metering *metering = calloc(1, sizeof *metering);
    if (!metering || !(metering->timer = evtimer_new(events, on_timer, metering))) {
        log_error("there is no memory left for a server. Free some and try again.");
        free(metering);
        return NULL;
    }
    metering->recorder =
        recorder_create(events, *config->ledger_path ? config->ledger_path : NULL, config->ledger_is_optional);
    if (!metering->recorder) {
        event_free(metering->timer);
        free(metering);
        return NULL;
    }
    metering->table = table;
    table->last_id = recorder_last_lease(metering->recorder);
    table->on_change = on_change;
    table->context = metering;
    metering->stepped_at = metering->recorded_at = deadline_in(0);
    for (unsigned device = 0; device < ACCOUNT_MAX_DEVICES; device++)
        metering->devices[device].read_at = metering->stepped_at;
    metering->rapl.folder = RAPL_FOLDER;
    rapl_read(&metering->rapl);
    if (config->inventory.kind == DEVICE_GPU && config->reads_energy)
        start_sensor(metering, events);
    await_sensor(metering);
    metering->attributed_at = metering->stepped_at;
    attribute_other_energy(metering);
    wake_in(metering, STEP_VACANT);
    return metering;
}

void metering_destroy(struct metering *metering)
{
    if (!metering)
        return;
    await_sensor(metering);
    metering_record(metering);
    while (!TAILQ_EMPTY(&metering->table->leases))
        lease_table_forget(TAILQ_FIRST(&metering->table->leases));
    if (metering->sensor_pid > 0 && waitpid(metering->sensor_pid, NULL, WNOHANG) == 0) {
        kill(metering->sensor_pid, SIGKILL);
        waitpid(metering->sensor_pid, NULL, 0);
    }
    stop_sensor(metering);
    for (struct tenant_total *total = SLIST_FIRST(&metering->tenant_totals), *next; total; total = next) {
        next = SLIST_NEXT(total, entry);
        free(total);
    }
    event_free(metering->timer);
    recorder_destroy(metering->recorder);
    free(metering->contenders);
    free(metering);
}
