/* The option table: one row gives a setting its flag, its variable, its default and its help. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum option_id {
    OPTION_CONFIG,
    OPTION_SERVER,
    OPTION_LISTEN,
    OPTION_KEY,
    OPTION_TENANTS_DIR,
    OPTION_TENANT,
    OPTION_DEVICE,
    OPTION_GPUS,
    OPTION_MEMORY,
    OPTION_SPILL,
    OPTION_SHARE,
    OPTION_PRIORITY,
    OPTION_EXCLUSIVE,
    OPTION_WAIT,
    OPTION_POLICY,
    OPTION_NAME,
    OPTION_ROAM,
    OPTION_ATTACH,
    OPTION_DRY_RUN,
    OPTION_STATS,
    OPTION_EXPLAIN,
    OPTION_PROFILE,
    OPTION_PROFILE_SIZE,
    OPTION_LARGEST,
    OPTION_TRANSPORT,
    OPTION_NO_ENCRYPT,
    OPTION_SHM_SOCKET,
    OPTION_RDMA_DEVICE,
    OPTION_GRACE,
    OPTION_STATE_DIR,
    OPTION_WORKER_USER,
    OPTION_NO_SANDBOX,
    OPTION_MAX_CLIENTS,
    OPTION_WARM,
    OPTION_WARM_IDLE,
    OPTION_CACHE_DIR,
    OPTION_CACHE_SIZE,
    OPTION_SCHEDULER,
    OPTION_SWAP_SIZE,
    OPTION_SUSPEND_AFTER,
    OPTION_CHECKPOINT_AFTER,
    OPTION_CONTEXT_MEMORY,
    OPTION_LEDGER,
    OPTION_WATTS,
    OPTION_IDLE_WATTS,
    OPTION_METRICS,
    OPTION_CHECK,
    OPTION_JSON,
    OPTION_CSV,
    OPTION_BY,
    OPTION_GROUP,
    OPTION_SINCE,
    OPTION_UNTIL,
    OPTION_BACKUP,
    OPTION_RESUME,
    OPTION_DEADLINE,
    OPTION_REASON,
    OPTION_MOVE,
    OPTION_TO,
    OPTION_PATIENCE,
    OPTION_SLOWDOWN,
    OPTION_SIZES,
    OPTION_NODES,
    OPTION_SERVER_GPUS,
    OPTION_GPU_MEMORY,
    OPTION_JOB_MEMORY,
    OPTION_BUSY,
    OPTION_OVERHEAD,
    OPTION_SWITCHING,
    OPTION_SWAP,
    OPTION_SWAP_RATE,
    OPTION_PAUSE,
    OPTION_AWAKE_WATTS,
    OPTION_HTML,
    OPTION_LOG,
    OPTION_COUNT
};

/* The subcommands that take an option. */
enum {
    OPTION_FOR_KEYGEN = 1 << 0,
    OPTION_FOR_SERVE = 1 << 1,
    OPTION_FOR_RUN = 1 << 2,
    OPTION_FOR_BENCH = 1 << 3,
    OPTION_FOR_LEASE = 1 << 4,
    OPTION_FOR_STATUS = 1 << 5,
    OPTION_FOR_TOP = 1 << 6,
    OPTION_FOR_USAGE = 1 << 7,
    OPTION_FOR_DRAIN = 1 << 8,
    OPTION_FOR_DOCTOR = 1 << 9,
    OPTION_FOR_PLAN = 1 << 10,
    OPTION_FOR_KILL = 1 << 11,
    OPTION_FOR_SUSPEND = 1 << 12,
    OPTION_FOR_MOVE = 1 << 13,
};

struct option_row {
    const char *flag;     /* without the dashes */
    const char *value;    /* what help calls the value; null for a switch */
    const char *variable; /* null if there is none, and then the configuration file cannot set it either */
    const char *fallback; /* null if there is none */
    unsigned commands;
    const char *help;
};

extern const struct option_row option_table[OPTION_COUNT];

/* Records a flag's value, which must stay alive. */
void option_set(enum option_id id, const char *value);

/* The flag's value, or null. */
const char *option_flag(enum option_id id);

/* What the configuration file says. */
struct option_file {
    const char *path;
    char *values[OPTION_COUNT];
    unsigned lines[OPTION_COUNT];
};

/* `file` must stay alive while it is in use. Null for none. */
void option_use_file(const struct option_file *file);

/* Sets the option's variable if a flag or the file gave the value, so that child processes get it too. */
void option_export(enum option_id id);

/* The flag's value, else the variable's unless it is empty, else the file's, else the default, else null. */
const char *option_text(enum option_id id);

/* Whether a flag, a variable or the file sets it. */
bool option_is_stated(enum option_id id);

/* Whether option_text gives the file's value. */
bool option_is_from_file(enum option_id id);

/* Logs the value, where it was set and "Use `advice`", and returns -EINVAL. */
int option_refuse(enum option_id id, const char *advice);

/* These log what is wrong with a value and return -EINVAL. Letter case and surrounding space do not matter. */
int option_switch(enum option_id id, bool *out);
int option_number(enum option_id id, unsigned least, unsigned most, unsigned *out);
/* "1.5", or that and the `unit`. */
int option_real(enum option_id id, const char *unit, double least, double most, double *out);
/* "512M", "8 GiB", "1.5gb": every unit is a power of 1024. */
int option_size(enum option_id id, uint64_t *out);
/* Copies the value, which must fit. */
int option_copy_path(enum option_id id, char *path, size_t capacity);
/* The value's position among those that the row lists as "a|b|c". */
int option_choice(enum option_id id, unsigned *out);

/* The same readers for any text. They log nothing. */
bool option_parse_switch(const char *text, bool *out);
bool option_parse_number(const char *text, unsigned least, unsigned most, unsigned *out);
bool option_parse_size(const char *text, uint64_t *out);
/* From 1 to 100, with or without the sign. */
bool option_parse_percent(const char *text, unsigned *out);
