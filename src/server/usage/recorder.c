#include "server/usage/recorder.h"

#include "base/deadline.h"
#include "base/log.h"
#include "server/usage/ledger_queries.h"
#include "server/usage/spool.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    WRITE_PERIOD_US = 1000000,
    /* Without a write-ahead log any reader holds writes back, so that is no failure until it has lasted this long. */
    BUSY_PATIENCE_US = 60000000,
    FINAL_PATIENCE_MS = 2000,
    MOST_PENDING = 100000,
    REPORT_NICENESS = 10,
    STEPS_BETWEEN_CHECKS = 10000,
};

struct recorder_job {
    STAILQ_ENTRY(recorder_job) entry;
    struct recorder *recorder;
    struct recorder_task task;
    char *text;
    atomic_bool cancelled;
};

STAILQ_HEAD(job_queue, recorder_job);

struct job_thread {
    struct job_queue jobs;
    pthread_t thread;
    bool started;
};

struct recorder {
    /* Guards the queues and the inbox. It is never held during a call to SQLite, so the event loop may take it. */
    pthread_mutex_t queue_lock;
    pthread_cond_t changed;
    struct job_thread writing, reporting;
    struct job_queue finished;
    json_t *inbox;
    atomic_bool stopping, failing;
    struct event *finished_event; /* on an eventfd that the threads write to */

    /* Guards the fields down to `reader`. Take it before queue_lock. */
    pthread_mutex_t write_lock;
    struct ledger *writer;
    json_t *pending; /* the records that are not in the ledger yet, by the row that they add to */
    int spool_fd;
    bool is_spooled, needs_checkpoint, warned_of_checkpoint;
    size_t dropped;
    int64_t written_at;

    struct ledger *reader; /* the reporting thread's */
};

/* ---- Writing. Every function in this part needs write_lock. */

/* Adds the counters of `earlier` to those of `record`, whose other fields are the newer. */
static void add_counters(json_t *record, const json_t *earlier)
{
    static const char *const counters[] = {"lease_seconds",  "gpu_seconds", "bytes_sent",
                                           "bytes_received", "round_trips", "joules"};
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++) {
        const json_t *a = json_object_get(earlier, counters[i]), *b = json_object_get(record, counters[i]);
        if (json_is_integer(a) && json_is_integer(b))
            json_object_set_new(record, counters[i], json_integer(json_integer_value(a) + json_integer_value(b)));
        else if (json_is_number(a))
            json_object_set_new(record, counters[i], json_real(json_number_value(a) + json_number_value(b)));
    }
}

static json_int_t integer_of(const json_t *record, const char *name)
{
    return json_integer_value(json_object_get(record, name));
}

/* Takes over the array. */
static void add_pending(struct recorder *recorder, json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        const char *device = json_string_value(json_object_get(record, "device"));
        char row[200];
        snprintf(row, sizeof row, "%lld %lld %lld %s", integer_of(record, "id"), integer_of(record, "hour"),
                 integer_of(record, "estimated"), device ? device : "");
        const json_t *earlier = json_object_get(recorder->pending, row);
        add_counters(record, earlier);
        bool fits = earlier || json_object_size(recorder->pending) < MOST_PENDING;
        if ((!fits || json_object_set_nocheck(recorder->pending, row, record) < 0) && recorder->dropped++ == 0)
            log_error("usage is being lost: too many records wait for the ledger \"%s\". Make it writable.",
                      recorder->writer->path);
    }
    json_decref(records);
}

/* Writes all that has been added. What the ledger cannot take stays pending, and goes to the spool as well. */
static bool flush(struct recorder *recorder)
{
    pthread_mutex_lock(&recorder->queue_lock);
    json_t *records = recorder->inbox;
    recorder->inbox = NULL;
    pthread_mutex_unlock(&recorder->queue_lock);
    add_pending(recorder, records);
    bool has_records = json_object_size(recorder->pending) > 0;
    int status = has_records ? ledger_write(recorder->writer, recorder->pending) : 0;
    if (status == 0) {
        json_object_clear(recorder->pending);
        recorder->needs_checkpoint |= has_records;
        recorder->written_at = deadline_in(0);
    }
    if (recorder->spool_fd >= 0 && (status < 0 || recorder->is_spooled))
        spool_write(recorder->spool_fd, recorder->pending);
    recorder->is_spooled = status < 0;
    bool failing = status == -EBUSY ? deadline_left(recorder->written_at + BUSY_PATIENCE_US) == 0 : status < 0;
    if (atomic_exchange(&recorder->failing, failing) == failing)
        return status == 0;
    if (failing)
        log_warn("cannot write the ledger \"%s\": %s. Jobs go on, and their usage is kept until it can be.",
                 recorder->writer->path, recorder->writer->problem);
    else if (status == 0)
        log_warn("the ledger \"%s\" is written again; %zu records were lost.", recorder->writer->path,
                 recorder->dropped);
    return status == 0;
}

/* Keeps the file whole without its write-ahead log, for whoever copies it alone. */
static void checkpoint(struct recorder *recorder)
{
    int status = recorder->needs_checkpoint ? ledger_checkpoint(recorder->writer) : 0;
    if (status == -EIO && !recorder->warned_of_checkpoint)
        log_warn("cannot bring \"%s\" up to date from its -wal file: %s. Keep the two together.",
                 recorder->writer->path, recorder->writer->problem);
    recorder->warned_of_checkpoint = status == -EIO;
    recorder->needs_checkpoint = status < 0;
}

/* ---- The threads */

/* Returns null when the recorder stops, or at the deadline. */
static struct recorder_job *take_job(struct recorder *recorder, struct job_queue *jobs, int64_t deadline)
{
    pthread_mutex_lock(&recorder->queue_lock);
    while (STAILQ_EMPTY(jobs) && !recorder->stopping && deadline_left(deadline) > 0)
        pace_wait(&recorder->changed, &recorder->queue_lock, deadline_left(deadline));
    struct recorder_job *job = STAILQ_FIRST(jobs);
    if (job)
        STAILQ_REMOVE_HEAD(jobs, entry);
    pthread_mutex_unlock(&recorder->queue_lock);
    return job;
}

static void finish_job(struct recorder *recorder, struct recorder_job *job)
{
    pthread_mutex_lock(&recorder->queue_lock);
    STAILQ_INSERT_TAIL(&recorder->finished, job, entry);
    pthread_mutex_unlock(&recorder->queue_lock);
    eventfd_write(event_get_fd(recorder->finished_event), 1);
}

static void *writing_main(void *context)
{
    struct recorder *recorder = context;
    for (int64_t next_write = 0; !recorder->stopping;) {
        struct recorder_job *job = take_job(recorder, &recorder->writing.jobs, next_write);
        pthread_mutex_lock(&recorder->write_lock);
        bool written = flush(recorder);
        if (job) {
            job->text = job->task.work(recorder->writer, job->task.input, written ? NULL : recorder->writer->problem);
            finish_job(recorder, job);
        }
        if (deadline_left(next_write) == 0) {
            checkpoint(recorder);
            next_write = deadline_in(WRITE_PERIOD_US);
        }
        pthread_mutex_unlock(&recorder->write_lock);
    }
    return NULL;
}

static int is_unwanted(void *context)
{
    struct recorder_job *job = context;
    return job->cancelled || job->recorder->stopping;
}

static void *reporting_main(void *context)
{
    struct recorder *recorder = context;
    /* Linux keeps a priority for each thread. */
    setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), REPORT_NICENESS);
    while (!recorder->stopping) {
        struct recorder_job *job = take_job(recorder, &recorder->reporting.jobs, deadline_in(BUSY_PATIENCE_US));
        if (!job)
            continue;
        char problem[sizeof recorder->writer->problem];
        pthread_mutex_lock(&recorder->write_lock);
        bool written = flush(recorder);
        memcpy(problem, recorder->writer->problem, sizeof problem);
        pthread_mutex_unlock(&recorder->write_lock);
        sqlite3_progress_handler(recorder->reader->database, STEPS_BETWEEN_CHECKS, is_unwanted, job);
        job->text = job->task.work(recorder->reader, job->task.input, written ? NULL : problem);
        sqlite3_progress_handler(recorder->reader->database, 0, NULL, NULL);
        finish_job(recorder, job);
    }
    return NULL;
}

/* The thread blocks every signal, since the event loop handles them. */
static bool start_thread(struct recorder *recorder, struct job_thread *thread, void *(*body)(void *))
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    thread->started = (errno = pthread_create(&thread->thread, NULL, body, recorder)) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return thread->started;
}

/* ---- The event loop's side */

static void deliver(struct job_queue *jobs, bool cancelling)
{
    for (struct recorder_job *job = STAILQ_FIRST(jobs), *next; job; job = next) {
        next = STAILQ_NEXT(job, entry);
        if (cancelling || job->cancelled)
            free(job->text);
        else
            job->task.done(job->task.context, job->text);
        json_decref(job->task.input);
        free(job);
    }
}

static void on_finished(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct recorder *recorder = context;
    struct job_queue jobs = STAILQ_HEAD_INITIALIZER(jobs);
    eventfd_read(fd, &(eventfd_t){0});
    pthread_mutex_lock(&recorder->queue_lock);
    STAILQ_CONCAT(&jobs, &recorder->finished);
    pthread_mutex_unlock(&recorder->queue_lock);
    deliver(&jobs, false);
}

struct recorder_job *recorder_submit(struct recorder *recorder, struct recorder_task task)
{
    struct recorder_job *job = task.input ? calloc(1, sizeof *job) : NULL;
    if (!job) {
        json_decref(task.input);
        return NULL;
    }
    job->recorder = recorder;
    job->task = task;
    struct job_queue *jobs = task.is_report ? &recorder->reporting.jobs : &recorder->writing.jobs;
    pthread_mutex_lock(&recorder->queue_lock);
    STAILQ_INSERT_TAIL(jobs, job, entry);
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->queue_lock);
    return job;
}

void recorder_cancel(struct recorder_job *job)
{
    job->cancelled = true;
}

void recorder_add(struct recorder *recorder, json_t *records)
{
    pthread_mutex_lock(&recorder->queue_lock);
    if (!recorder->inbox)
        recorder->inbox = json_array();
    json_array_extend(recorder->inbox, records);
    json_decref(records);
    pthread_mutex_unlock(&recorder->queue_lock);
}

bool recorder_is_failing(struct recorder *recorder)
{
    return recorder->failing;
}

int64_t recorder_last_lease(struct recorder *recorder)
{
    pthread_mutex_lock(&recorder->write_lock);
    int64_t last = ledger_ask_number(recorder->writer, "SELECT ifnull(max(id), 0) FROM leases");
    for (void *at = json_object_iter(recorder->pending); at; at = json_object_iter_next(recorder->pending, at))
        if (integer_of(json_object_iter_value(at), "id") > last)
            last = integer_of(json_object_iter_value(at), "id");
    pthread_mutex_unlock(&recorder->write_lock);
    return last;
}

json_t *recorder_lease_totals(struct recorder *recorder, int64_t id)
{
    pthread_mutex_lock(&recorder->write_lock);
    json_t *totals = ledger_lease_totals(recorder->writer, id);
    for (void *at = json_object_iter(recorder->pending); at; at = json_object_iter_next(recorder->pending, at))
        if (integer_of(json_object_iter_value(at), "id") == id)
            add_counters(totals, json_object_iter_value(at));
    pthread_mutex_unlock(&recorder->write_lock);
    return totals;
}

static bool open_files(struct recorder *recorder, const char *path, bool is_optional)
{
    recorder->writer = ledger_open(path);
    if (!recorder->writer && path && is_optional) {
        log_warn("usage is kept in memory instead, and ends with this server.");
        recorder->writer = ledger_open(path = NULL);
    }
    if (!recorder->writer || !(recorder->reader = ledger_open_to_read(path)))
        return false;
    if (path && (recorder->spool_fd = spool_open(path)) >= 0)
        add_pending(recorder, spool_read(recorder->spool_fd));
    recorder->is_spooled = json_object_size(recorder->pending) > 0;
    return true;
}

struct recorder *recorder_create(struct event_base *events, const char *path, bool is_optional)
{
    struct recorder *recorder = malloc(sizeof *recorder);
    if (!recorder) {
        log_error("there is no memory left for a server. Free some and try again.");
        return NULL;
    }
    *recorder = (struct recorder){
        .queue_lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .write_lock = PTHREAD_MUTEX_INITIALIZER,
        .pending = json_object(),
        .spool_fd = -1,
        .needs_checkpoint = true,
        .written_at = deadline_in(0),
    };
    STAILQ_INIT(&recorder->writing.jobs);
    STAILQ_INIT(&recorder->reporting.jobs);
    STAILQ_INIT(&recorder->finished);
    if (open_files(recorder, path, is_optional)) {
        int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        recorder->finished_event = fd < 0 ? NULL : event_new(events, fd, EV_READ | EV_PERSIST, on_finished, recorder);
        if (recorder->pending && recorder->finished_event && event_add(recorder->finished_event, NULL) == 0 &&
            start_thread(recorder, &recorder->writing, writing_main) &&
            start_thread(recorder, &recorder->reporting, reporting_main))
            return recorder;
        log_error("cannot start the ledger's threads: %m. Raise the server's limits on threads and open files.");
    }
    recorder_destroy(recorder);
    return NULL;
}

/* The threads have ended, so no lock is needed. */
static void write_the_rest(struct recorder *recorder)
{
    const struct ledger *ledger = recorder->writer;
    sqlite3_busy_timeout(ledger->database, FINAL_PATIENCE_MS);
    if (flush(recorder))
        return;
    size_t count = json_object_size(recorder->pending);
    size_t lost = recorder->spool_fd < 0 ? count : spool_write(recorder->spool_fd, recorder->pending);
    if (lost < count) {
        fsync(recorder->spool_fd);
        log_warn("cannot write the ledger: %s. %zu records of usage wait in \"%s" SPOOL_SUFFIX
                 "\", where the next server will find them.",
                 ledger->problem, count - lost, ledger->path);
    }
    if (lost + recorder->dropped > 0)
        log_error("cannot write the ledger: %s. %zu records of usage are lost.", ledger->problem,
                  lost + recorder->dropped);
}

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder)
        return;
    pthread_mutex_lock(&recorder->queue_lock);
    recorder->stopping = true;
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->queue_lock);
    if (recorder->writing.started)
        pthread_join(recorder->writing.thread, NULL);
    if (recorder->reporting.started)
        pthread_join(recorder->reporting.thread, NULL);
    deliver(&recorder->writing.jobs, true);
    deliver(&recorder->reporting.jobs, true);
    deliver(&recorder->finished, true);
    ledger_close(recorder->reader);
    if (recorder->writer)
        write_the_rest(recorder);
    ledger_close(recorder->writer);
    if (recorder->spool_fd >= 0)
        close(recorder->spool_fd);
    if (recorder->finished_event) {
        int fd = event_get_fd(recorder->finished_event);
        event_free(recorder->finished_event);
        close(fd);
    }
    json_decref(recorder->pending);
    free(recorder);
}
