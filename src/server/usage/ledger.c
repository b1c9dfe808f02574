#include "server/usage/ledger.h"

#include "base/log.h"
#include "base/os/filesystem.h"
#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* SQLite's memdb lets the connections of one process share a database by its name. */
#define IN_MEMORY "file:/yonder-ledger?vfs=memdb"

enum { APPLICATION_ID = 0x596f6e64, READER_PATIENCE_MS = 2000 };

/* SQLite locks the 512 bytes from 1 GiB. A server's claim is a lock on a byte after them. */
enum { CLAIM_OFFSET = (1 << 30) + 1024 };

/* Step n turns version n into version n + 1. A new ledger takes every step, so that it equals a migrated one. */
static const char *const migrations[] = {
    "CREATE TABLE leases (id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, program TEXT NOT NULL, job TEXT NOT NULL,"
    " device TEXT NOT NULL, gpus INTEGER NOT NULL, memory INTEGER NOT NULL, share INTEGER NOT NULL,"
    " exclusive INTEGER NOT NULL, latency REAL NOT NULL, started REAL NOT NULL, ended REAL NOT NULL,"
    " processes INTEGER NOT NULL, status INTEGER, delayed REAL NOT NULL DEFAULT 0);"
    "CREATE INDEX leases_by_job ON leases (tenant, job, device);"
    "CREATE TABLE usage (lease INTEGER NOT NULL REFERENCES leases, hour INTEGER NOT NULL, lease_seconds REAL NOT NULL,"
    " gpu_seconds REAL NOT NULL, bytes_sent INTEGER NOT NULL, bytes_received INTEGER NOT NULL,"
    " round_trips INTEGER NOT NULL, joules REAL, estimated INTEGER NOT NULL, PRIMARY KEY (lease, hour)) WITHOUT ROWID;"
    "CREATE INDEX usage_by_hour ON usage (hour);"
    "CREATE TABLE idle (hour INTEGER NOT NULL, device TEXT NOT NULL, estimated INTEGER NOT NULL, joules REAL NOT NULL,"
    " PRIMARY KEY (hour, device, estimated)) WITHOUT ROWID;"
    "PRAGMA application_id = 0x596f6e64; PRAGMA user_version = 1;",

    /* Columns that may be null are added without touching a row, so this takes no longer on a large ledger. */
    "ALTER TABLE leases ADD host TEXT; ALTER TABLE leases ADD user TEXT; ALTER TABLE leases ADD pid INTEGER;"
    "ALTER TABLE leases ADD slurm_job TEXT; ALTER TABLE leases ADD reserved INTEGER;"
    "ALTER TABLE leases ADD end_reason TEXT; ALTER TABLE leases ADD namespace TEXT; ALTER TABLE leases ADD pod TEXT;"
    "ALTER TABLE leases ADD priority TEXT; ALTER TABLE leases ADD swaps INTEGER;"
    "ALTER TABLE leases ADD swapped_seconds REAL;"
    "CREATE TABLE kernels (tenant TEXT NOT NULL, device TEXT NOT NULL, kernel INTEGER NOT NULL, size INTEGER NOT NULL,"
    " launches INTEGER NOT NULL, threads REAL NOT NULL, seconds REAL NOT NULL, updated REAL NOT NULL);"
    "CREATE UNIQUE INDEX kernels_by_name ON kernels (tenant, device, kernel, size);"
    "CREATE INDEX kernels_by_age ON kernels (tenant, updated);"
    "PRAGMA user_version = 2;",
};

enum { SCHEMA_VERSION = sizeof migrations / sizeof *migrations };

/* A temporary view hides the table of the same name, and is not written to the file. */
static const char view_of_version_1[] =
    "CREATE TEMP VIEW leases AS SELECT *, NULL AS host, NULL AS user, NULL AS pid, NULL AS slurm_job,"
    " NULL AS reserved, NULL AS end_reason, NULL AS namespace, NULL AS pod, NULL AS priority, NULL AS swaps,"
    " NULL AS swapped_seconds FROM main.leases";

/* A backup has this view, and a server that takes the file over drops it. */
#define BACKUP_MARK "backup_taken"

sqlite3_stmt *ledger_prepare(struct ledger *ledger, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(ledger->database, sql, -1, &statement, NULL) != SQLITE_OK)
        return NULL;
    va_list arguments;
    va_start(arguments, types);
    for (int i = 0; types[i]; i++) {
        if (types[i] == 'i')
            sqlite3_bind_int64(statement, i + 1, va_arg(arguments, int64_t));
        else if (types[i] == 'd')
            sqlite3_bind_double(statement, i + 1, va_arg(arguments, double));
        else
            sqlite3_bind_text(statement, i + 1, va_arg(arguments, const char *), -1, SQLITE_STATIC);
    }
    va_end(arguments);
    return statement;
}

int64_t ledger_ask_number(struct ledger *ledger, const char *sql)
{
    sqlite3_stmt *statement = ledger_prepare(ledger, sql, "");
    int64_t number = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : -1;
    sqlite3_finalize(statement);
    return number;
}

static bool run(struct ledger *ledger, const char *sql)
{
    return sqlite3_exec(ledger->database, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* ---- Opening */

static bool prepare_to_write(struct ledger *ledger, int64_t version)
{
    bool sound = run(ledger, "BEGIN");
    for (; sound && version < SCHEMA_VERSION; version++)
        sound = run(ledger, migrations[version]);
    /* With a write-ahead log no reader holds up the server. But the log's index is shared memory, which a reader on
     * another machine would not see change, so a shared file system gets a rollback journal. */
    return sound && run(ledger, "DROP VIEW IF EXISTS " BACKUP_MARK "; COMMIT") &&
           run(ledger, ledger->lock_fd >= 0 && filesystem_is_shared(ledger->path)
                           ? "PRAGMA journal_mode = TRUNCATE"
                           : "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL") &&
           sqlite3_busy_timeout(ledger->database, 0) == SQLITE_OK;
}

/* Returns what is wrong, or null. Never writes to a database that is not a ledger. */
static const char *connect_to(struct ledger *ledger, const char *path, bool writing)
{
    int flags = writing ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
    if (sqlite3_open_v2(path ? path : IN_MEMORY, &ledger->database, flags | (path ? 0 : SQLITE_OPEN_URI), NULL) !=
        SQLITE_OK)
        return sqlite3_errmsg(ledger->database);
    sqlite3_busy_timeout(ledger->database, READER_PATIENCE_MS);
    int64_t tables = ledger_ask_number(ledger, "SELECT count(*) FROM sqlite_master");
    if (tables < 0)
        return sqlite3_errmsg(ledger->database);
    bool is_new = writing && tables == 0;
    int64_t version = is_new ? 0 : ledger_ask_number(ledger, "PRAGMA user_version");
    if (!is_new && (ledger_ask_number(ledger, "PRAGMA application_id") != APPLICATION_ID || version < 1))
        return "it is not a Yonder ledger";
    if (version > SCHEMA_VERSION)
        return "a later version of Yonder wrote it";
    bool ready = writing ? prepare_to_write(ledger, version) : version > 1 || run(ledger, view_of_version_1);
    return ready ? NULL : sqlite3_errmsg(ledger->database);
}

/* Keeps a second server out, since the two would give out the same lease numbers. flock(2) cannot do that: NFS turns
 * it into a lock on every byte, which SQLite's own locks then run into. Returns what is wrong, or null. */
static const char *claim_file(struct ledger *ledger)
{
    ledger->lock_fd = open(ledger->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ledger->lock_fd < 0)
        return strerror(errno);
    struct flock claim = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = CLAIM_OFFSET, .l_len = 1};
    bool is_taken = fcntl(ledger->lock_fd, F_OFD_SETLK, &claim) < 0 && (errno == EAGAIN || errno == EACCES);
    return is_taken ? "another server is writing it" : NULL;
}

static struct ledger *open_ledger(const char *path, bool writing)
{
    struct ledger *ledger = malloc(sizeof *ledger);
    const char *problem = ledger ? NULL : "there is no memory left";
    if (ledger) {
        *ledger = (struct ledger){.lock_fd = -1, .path = path ? path : "in memory"};
        problem = path && writing ? claim_file(ledger) : NULL;
    }
    if (!problem)
        problem = connect_to(ledger, path, writing);
    if (!problem)
        return ledger;
    log_error("cannot use the ledger \"%s\": %s. Choose another --ledger.", path ? path : "in memory", problem);
    ledger_close(ledger);
    return NULL;
}

struct ledger *ledger_open(const char *path)
{
    return open_ledger(path, true);
}

struct ledger *ledger_open_to_read(const char *path)
{
    return open_ledger(path, false);
}

void ledger_close(struct ledger *ledger)
{
    if (!ledger)
        return;
    sqlite3_close(ledger->database);
    if (ledger->lock_fd >= 0)
        close(ledger->lock_fd);
    free(ledger);
}

/* ---- Writing */

enum { WRITE_LEASE, WRITE_USAGE, WRITE_IDLE, WRITE_COUNT };

static const char *const writes[WRITE_COUNT] = {
    "INSERT INTO leases VALUES (:id, :tenant, :program, :job, :device, :gpus, :memory, :share, :exclusive, :latency,"
    " :started, :ended, :processes, :status, :delayed, :host, :user, :pid, :slurm_job, :reserved, :end_reason,"
    " :namespace, :pod, :priority, :swaps, :swapped_seconds)"
    " ON CONFLICT DO UPDATE SET ended = :ended, processes = max(processes, :processes),"
    " status = ifnull(:status, status), delayed = max(delayed, :delayed), end_reason = ifnull(:end_reason, end_reason),"
    " swaps = max(ifnull(swaps, 0), :swaps), swapped_seconds = max(ifnull(swapped_seconds, 0), :swapped_seconds)",

    "INSERT INTO usage VALUES (:id, :hour, :lease_seconds, :gpu_seconds, :bytes_sent, :bytes_received, :round_trips,"
    " :joules, :estimated) ON CONFLICT DO UPDATE SET lease_seconds = lease_seconds + :lease_seconds,"
    " gpu_seconds = gpu_seconds + :gpu_seconds, bytes_sent = bytes_sent + :bytes_sent,"
    " bytes_received = bytes_received + :bytes_received, round_trips = round_trips + :round_trips,"
    " estimated = max(estimated, :estimated), joules = coalesce(joules + :joules, joules, :joules)",

    "INSERT INTO idle VALUES (:hour, :device, :estimated, :joules) ON CONFLICT DO UPDATE SET joules = joules + :joules",
};

static bool write_record(struct ledger *ledger, sqlite3_stmt *statement, const json_t *record)
{
    sqlite3_reset(statement);
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const json_t *value = json_object_get(record, sqlite3_bind_parameter_name(statement, i) + 1);
        if (json_is_integer(value))
            sqlite3_bind_int64(statement, i, json_integer_value(value));
        else if (json_is_real(value))
            sqlite3_bind_double(statement, i, json_real_value(value));
        else
            sqlite3_bind_text(statement, i, json_string_value(value), -1, SQLITE_STATIC);
    }
    int status = sqlite3_step(statement);
    /* Only a damaged spool gives such a record. To try it again would hold up all the others for ever. */
    bool is_damaged = status == SQLITE_CONSTRAINT || status == SQLITE_MISMATCH;
    if (is_damaged)
        log_warn("leaving a damaged record out of the ledger: %s.", sqlite3_errmsg(ledger->database));
    return status == SQLITE_DONE || is_damaged;
}

static int note_problem(struct ledger *ledger)
{
    snprintf(ledger->problem, sizeof ledger->problem, "%s", sqlite3_errmsg(ledger->database));
    return sqlite3_errcode(ledger->database) == SQLITE_BUSY ? -EBUSY : -EIO;
}

int ledger_write(struct ledger *ledger, json_t *records)
{
    sqlite3_stmt *statements[WRITE_COUNT] = {0};
    bool sound = run(ledger, "BEGIN IMMEDIATE");
    for (size_t i = 0; i < WRITE_COUNT && sound; i++)
        sound = (statements[i] = ledger_prepare(ledger, writes[i], "")) != NULL;
    for (void *at = json_object_iter(records); at && sound; at = json_object_iter_next(records, at)) {
        const json_t *record = json_object_iter_value(at);
        sound = json_object_get(record, "id") ? write_record(ledger, statements[WRITE_LEASE], record) &&
                                                    write_record(ledger, statements[WRITE_USAGE], record)
                                              : write_record(ledger, statements[WRITE_IDLE], record);
    }
    int status = sound && run(ledger, "COMMIT") ? 0 : note_problem(ledger);
    for (size_t i = 0; i < WRITE_COUNT; i++)
        sqlite3_finalize(statements[i]);
    if (status < 0)
        run(ledger, "ROLLBACK");
    return status;
}

int ledger_checkpoint(struct ledger *ledger)
{
    int logged = 0, moved = 0;
    if (sqlite3_wal_checkpoint_v2(ledger->database, NULL, SQLITE_CHECKPOINT_PASSIVE, &logged, &moved) != SQLITE_OK)
        return note_problem(ledger);
    return moved < logged ? -EBUSY : 0;
}

/* ---- Backups */

/* A ledger that a server has written is no backup, whether that server runs or not. */
static bool is_backup(FILE *file)
{
    char name[64];
    snprintf(name, sizeof name, "file:/proc/self/fd/%d?immutable=1", fileno(file));
    struct ledger copy = {0};
    /* In a file that has a write-ahead log, as byte 18 tells, a server may have dropped the mark in the log alone. */
    bool is_marked = fseek(file, 18, SEEK_SET) == 0 && fgetc(file) == 1 &&
                     sqlite3_open_v2(name, &copy.database, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) == SQLITE_OK &&
                     ledger_ask_number(&copy, "PRAGMA application_id") == APPLICATION_ID &&
                     ledger_ask_number(&copy, "SELECT * FROM " BACKUP_MARK) > 0;
    sqlite3_close(copy.database);
    return is_marked;
}

static const struct output_kind backup_kind = {"--backup", "a backup from yonder usage", is_backup};

/* Returns what is wrong, or null. One step copies all the pages within one read transaction. */
static const char *copy_into(struct ledger *ledger, struct ledger *copy)
{
    char mark[200];
    snprintf(mark, sizeof mark,
             "PRAGMA journal_mode = DELETE; DROP VIEW IF EXISTS " BACKUP_MARK "; CREATE VIEW " BACKUP_MARK
             " AS SELECT %lld AS time",
             (long long)time(NULL));
    if (sqlite3_open_v2(copy->path, &copy->database, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
        return sqlite3_errmsg(copy->database);
    sqlite3_backup *backup = sqlite3_backup_init(copy->database, "main", ledger->database, "main");
    if (!backup)
        return sqlite3_errmsg(copy->database);
    int status = sqlite3_backup_step(backup, -1);
    sqlite3_backup_finish(backup);
    if (status != SQLITE_DONE)
        return sqlite3_errstr(status);
    return run(copy, mark) ? NULL : sqlite3_errmsg(copy->database);
}

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_dev == other->st_dev && about.st_ino == other->st_ino;
}

int ledger_back_up(struct ledger *ledger, const char *path)
{
    /* The copy is made beside its place and then renamed, so that a failure leaves the earlier backup whole. */
    char real[PATH_MAX], temporary[PATH_MAX + 8];
    struct stat about;
    bool exists = realpath(path, real) && stat(real, &about) == 0;
    if (output_check(&backup_kind, path) < 0)
        return -EEXIST;
    if ((exists && (!S_ISREG(about.st_mode) || is_same_file(ledger->path, &about))) ||
        (!exists && lstat(path, &about) == 0)) {
        log_error("\"%s\" is the ledger itself, or is not a plain file. Choose another for --backup.", path);
        return -EINVAL;
    }
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", exists ? real : path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    struct ledger copy = {.path = temporary};
    const char *problem = fd < 0 || close(fd) < 0 ? strerror(errno) : copy_into(ledger, &copy);
    if (!problem && rename(temporary, exists ? real : path) < 0)
        problem = strerror(errno);
    if (problem)
        log_error("cannot write the backup \"%s\": %s. Choose another file for --backup.", path, problem);
    sqlite3_close(copy.database);
    if (problem && fd >= 0)
        unlink(temporary);
    return problem ? -EIO : 0;
}
