/* The ledger: a SQLite file with each lease and, by the hour, what it used. docs/pool.md has the schema.
 *
 * A `struct ledger` is one connection to it, which one thread may use at a time. */
#pragma once

#include <jansson.h>
#include <sqlite3.h>
#include <stdbool.h>

struct ledger {
    sqlite3 *database;
    const char *path;
    int lock_fd;       /* -1 but for the server's writing connection to a file */
    char problem[120]; /* why the last write failed */
};

/* For the one server that writes it; with no path it lives in memory. Creates the schema, or migrates an older one.
 * Logs a failure and returns null. */
struct ledger *ledger_open(const char *path);

/* For anyone, while a server runs or not. A file of an older version is left as it is, and reads like one of the
 * present version. A null path opens this process's ledger in memory. Logs a failure and returns null. */
struct ledger *ledger_open_to_read(const char *path);

/* Close a process's reading connections before its writing one: closing that one's lock drops all their locks. */
void ledger_close(struct ledger *ledger);

/* Writes the values of a JSON object, all or none. Each is a record whose fields are named for the columns. One with an
 * "id" replaces that row of `leases` and adds to the lease's row of `usage`; any other adds to a row of `idle`.
 * Returns 0, -EBUSY if another connection is in the way, or -EIO; a failure sets `problem`. */
int ledger_write(struct ledger *ledger, json_t *records);

/* Moves what is committed from the write-ahead log into the file itself, and waits for the disk. Returns -EBUSY if a
 * reader holds some of it back, or -EIO with `problem` set. */
int ledger_checkpoint(struct ledger *ledger);

/* Writes a consistent copy to `path`, which may be absent, empty or an earlier backup. Logs a failure. */
int ledger_back_up(struct ledger *ledger, const char *path);

/* Prepares a statement and binds its parameters. `types` has a letter for each: i for int64_t, d for double, t for text
 * that outlives the statement. Returns null on failure, which sqlite3_step and sqlite3_finalize accept. */
sqlite3_stmt *ledger_prepare(struct ledger *ledger, const char *sql, const char *types, ...);

/* The first column of a query's first row, or -1 on failure. */
int64_t ledger_ask_number(struct ledger *ledger, const char *sql);
