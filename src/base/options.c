#include "base/options.h"

#include "base/log.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    PLACERS = OPTION_FOR_RUN | OPTION_FOR_LEASE,
    CLIENTS = PLACERS | OPTION_FOR_BENCH | OPTION_FOR_DOCTOR,
    BOTH_ENDS = CLIENTS | OPTION_FOR_SERVE,
    ASKERS = CLIENTS | OPTION_FOR_STATUS | OPTION_FOR_TOP | OPTION_FOR_USAGE | OPTION_FOR_DRAIN | OPTION_FOR_KILL |
             OPTION_FOR_SUSPEND | OPTION_FOR_MOVE,
    KEYED = ASKERS | OPTION_FOR_SERVE,
    ALL = KEYED | OPTION_FOR_PLAN,
    MODELLED = OPTION_FOR_SERVE | OPTION_FOR_PLAN,
};

const struct option_row option_table[OPTION_COUNT] = {
    [OPTION_CONFIG] = {"config", "FILE", "YONDER_CONFIG", NULL, ALL,
                       "The configuration. By default, yonder/yonder.conf in ~/.config or else in /etc."},
    [OPTION_SERVER] = {"server", "HOST[:PORT][/GPU],...", "YONDER_SERVERS", NULL, ASKERS,
                       "The servers to choose from, or the very GPUs to use. With none, run starts a private one."},
    [OPTION_LISTEN] = {"listen", "HOST[:PORT]", "YONDER_LISTEN", "127.0.0.1:8308", OPTION_FOR_SERVE,
                       "Where to accept clients. Port 0 takes a free port."},
    [OPTION_KEY] = {"key", "FILE", "YONDER_KEY", NULL, KEYED, "The key file that client and server share."},
    [OPTION_TENANTS_DIR] = {"tenants-dir", "FOLDER", "YONDER_TENANTS_DIR", NULL, OPTION_FOR_SERVE,
                            "Also read [tenant NAME] sections from each file *.conf in this folder."},
    [OPTION_TENANT] = {"tenant", "NAME", NULL, NULL, OPTION_FOR_KEYGEN | OPTION_FOR_USAGE,
                       "Whose key it is (by default, the file's name up to its first dot), or whose usage to show."},
    [OPTION_DEVICE] = {"device", "gpu|cpu", "YONDER_DEVICE", NULL, BOTH_ENDS,
                       "The kind of device to serve or to use. A private server with no GPU uses the CPU."},
    [OPTION_GPUS] = {"gpus", "N|all", "YONDER_GPUS", NULL, PLACERS,
                     "How many devices to lease, or all that one server can give. By default 1."},
    [OPTION_MEMORY] = {"memory", "SIZE", "YONDER_MEMORY", NULL, PLACERS,
                       "Reserve this much memory on each device, and allow no more."},
    [OPTION_SPILL] = {"spill", "SIZE", "YONDER_SPILL", NULL, PLACERS,
                      "Allow this much beyond --memory, in the server's host memory, where kernels are slower."},
    [OPTION_SHARE] = {"share", "PERCENT", "YONDER_SHARE", NULL, PLACERS,
                      "Reserve this part of each device's time. What others leave unused comes on top."},
    [OPTION_PRIORITY] = {"priority", "low|normal|high", "YONDER_PRIORITY", NULL, PLACERS,
                         "A lease's device work waits while one of a higher priority has some. By default normal."},
    [OPTION_EXCLUSIVE] = {"exclusive", NULL, "YONDER_EXCLUSIVE", NULL, PLACERS,
                          "Share the devices with no other lease."},
    [OPTION_WAIT] = {"wait", NULL, "YONDER_WAIT", NULL, PLACERS | OPTION_FOR_DRAIN,
                     "Queue for a lease that cannot be had at once. With drain, stay until the last lease ends."},
    [OPTION_POLICY] = {"policy", "spread|pack|local-first|time|energy", "YONDER_POLICY", "spread",
                       PLACERS | OPTION_FOR_PLAN, "How to choose among the servers."},
    [OPTION_NAME] = {"name", "TEXT", "YONDER_NAME", NULL, PLACERS,
                     "Names the job. Runs of one name predict each other; by default, runs of one command line."},
    [OPTION_ROAM] = {"roam", NULL, NULL, NULL, OPTION_FOR_RUN,
                     "Move between the GPU and the CPU device to save energy. Floating-point results may change."},
    [OPTION_ATTACH] = {"attach", "LEASE", NULL, NULL, OPTION_FOR_RUN,
                       "Join one of your running leases, by its number in status, and take no new one."},
    [OPTION_DRY_RUN] = {"dry-run", NULL, NULL, NULL, OPTION_FOR_RUN,
                        "Print where the program would run and why, and stop."},
    [OPTION_STATS] = {"stats", "FILE", NULL, NULL, OPTION_FOR_RUN,
                      "At exit, write the counts of calls, round trips and bytes as JSON."},
    [OPTION_EXPLAIN] = {"explain", NULL, NULL, NULL, OPTION_FOR_RUN,
                        "At exit, say on standard error what the link and other leases cost, and what to change."},
    [OPTION_PROFILE] = {"profile", "FILE", NULL, NULL, OPTION_FOR_RUN,
                        "At exit, write a trace of calls, kernels and copies that Perfetto opens."},
    [OPTION_PROFILE_SIZE] = {"profile-size", "SIZE", NULL, "64M", OPTION_FOR_RUN,
                             "The most records that each process keeps for --profile. Later ones are only counted."},
    [OPTION_LARGEST] = {"largest", "SIZE", NULL, "256M", OPTION_FOR_BENCH, "The largest copy to time."},
    [OPTION_TRANSPORT] = {"transport", "auto|tcp|shm|rdma", "YONDER_TRANSPORT", "auto", BOTH_ENDS,
                          "What carries the calls. A server offers only this, or with auto all it can."},
    [OPTION_NO_ENCRYPT] = {"no-encrypt", NULL, "YONDER_NO_ENCRYPT", NULL, BOTH_ENDS,
                           "Authenticate, then send in the clear. For trusted networks; give it at both ends."},
    [OPTION_SHM_SOCKET] = {"shm-socket", "PATH", "YONDER_SHM_SOCKET", NULL, OPTION_FOR_SERVE,
                           "A socket file through which containers that mount it get shared memory."},
    [OPTION_RDMA_DEVICE] = {"rdma-device", "NAME", "YONDER_RDMA_DEVICE", NULL, BOTH_ENDS,
                            "This end's RDMA adapter, as ibv_devices names it. By default, one is chosen."},
    [OPTION_GRACE] = {"grace", "SECONDS", "YONDER_GRACE", "60", BOTH_ENDS,
                      "Give up on the other end when it has been unreachable this long."},
    [OPTION_STATE_DIR] =
        {"state-dir", "FOLDER", "YONDER_STATE_DIR", NULL, OPTION_FOR_SERVE,
         "Where a restarted server finds its running workers and leases. By default, beside the ledger."},
    [OPTION_WORKER_USER] = {"worker-user", "NAME", "YONDER_WORKER_USER", "nobody", OPTION_FOR_SERVE,
                            "The user that workers run as, if the server is root."},
    [OPTION_NO_SANDBOX] = {"no-sandbox", NULL, "YONDER_NO_SANDBOX", NULL, OPTION_FOR_SERVE,
                           "Let workers reach all that their user can."},
    [OPTION_MAX_CLIENTS] = {"max-clients", "N", "YONDER_MAX_CLIENTS", "256", OPTION_FOR_SERVE,
                            "The most workers that serve clients at once."},
    [OPTION_WARM] = {"warm", "N", "YONDER_WARM", "1", OPTION_FOR_SERVE,
                     "How many workers to start ahead of their clients, for each device."},
    [OPTION_WARM_IDLE] = {"warm-idle", "SECONDS", "YONDER_WARM_IDLE", "300", MODELLED,
                          "Stop the warm workers after this long without a client."},
    [OPTION_CACHE_DIR] = {"cache-dir", "FOLDER", "YONDER_CACHE_DIR", NULL, OPTION_FOR_SERVE,
                          "Where to keep tenants' modules. By default, yonder/modules in the user's cache."},
    [OPTION_CACHE_SIZE] = {"cache-size", "SIZE", "YONDER_CACHE_SIZE", "2G", OPTION_FOR_SERVE,
                           "The most that one tenant's modules may take. 0 keeps none."},
    [OPTION_SCHEDULER] = {"scheduler", "credit|least-attained", "YONDER_SCHEDULER", "credit", OPTION_FOR_SERVE,
                          "Divide a device's time by shares, or favour the leases that have had the least."},
    [OPTION_SWAP_SIZE] = {"swap-size", "SIZE", "YONDER_SWAP_SIZE", NULL, OPTION_FOR_SERVE,
                          "The most host memory for swapping and spilling. By default a quarter; 0 turns both off."},
    [OPTION_SUSPEND_AFTER] = {"suspend-after", "TIME", "YONDER_SUSPEND_AFTER", "off", OPTION_FOR_SERVE,
                              "Swap out a lease that has been idle this long, even if no other needs its memory."},
    [OPTION_CHECKPOINT_AFTER] = {"checkpoint-after", "TIME", "YONDER_CHECKPOINT_AFTER", "off", OPTION_FOR_SERVE,
                                 "Free the context too of a lease that has been swapped out this long; or off."},
    [OPTION_CONTEXT_MEMORY] =
        {"context-memory", "SIZE", "YONDER_CONTEXT_MEMORY", NULL, OPTION_FOR_SERVE,
         "The device memory to count for each process's context and code. By default 1G on a GPU."},
    [OPTION_LEDGER] = {"ledger", "FILE", "YONDER_LEDGER", NULL, OPTION_FOR_SERVE | OPTION_FOR_USAGE,
                       "The record of usage. A server's default is yonder/ledger-PORT.db in ~/.local/state."},
    [OPTION_WATTS] =
        {"watts", "N", "YONDER_WATTS", NULL, MODELLED,
         "What a busy device draws, to estimate the energy of one that has no counter. A plan assumes 400."},
    [OPTION_IDLE_WATTS] =
        {"idle-watts", "N", "YONDER_IDLE_WATTS", NULL, MODELLED,
         "What an idle device draws. By default, it is learnt from the counter, or else a plan assumes 70."},
    [OPTION_METRICS] = {"metrics", "HOST:PORT", "YONDER_METRICS", NULL, OPTION_FOR_SERVE,
                        "Serve Prometheus metrics and /healthz here, to anyone who can connect."},
    [OPTION_CHECK] = {"check", NULL, NULL, NULL, OPTION_FOR_SERVE,
                      "Check the configuration, tenants and keys, and stop. It is safe beside a running server."},
    [OPTION_JSON] = {"json", NULL, NULL, NULL, OPTION_FOR_STATUS | OPTION_FOR_USAGE | OPTION_FOR_MOVE | OPTION_FOR_PLAN,
                     "Print JSON."},
    [OPTION_CSV] = {"csv", NULL, NULL, NULL, OPTION_FOR_USAGE, "Print CSV."},
    [OPTION_BY] = {"by", "hour|day|month|total", NULL, "day", OPTION_FOR_USAGE, "The period of a row, in UTC."},
    [OPTION_GROUP] = {"group", "tenant|user|job|model", NULL, "tenant", OPTION_FOR_USAGE,
                      "Divide each tenant's usage by this, and add the columns for billing."},
    [OPTION_SINCE] = {"since", "YYYY-MM-DD", NULL, NULL, OPTION_FOR_USAGE, "The first day to count."},
    [OPTION_UNTIL] = {"until", "YYYY-MM-DD", NULL, NULL, OPTION_FOR_USAGE, "The last day to count."},
    [OPTION_BACKUP] = {"backup", "FILE", NULL, NULL, OPTION_FOR_USAGE,
                       "Write a consistent copy of --ledger, whether its server runs or not, and report nothing."},
    [OPTION_RESUME] = {"resume", NULL, NULL, NULL, OPTION_FOR_DRAIN, "Grant leases again."},
    [OPTION_DEADLINE] = {"deadline", "TIME", NULL, NULL, OPTION_FOR_DRAIN,
                         "End the leases that are left after this long, such as 2h."},
    [OPTION_REASON] = {"reason", "TEXT", NULL, NULL, OPTION_FOR_DRAIN | OPTION_FOR_KILL,
                       "What the users whose leases are ended will read."},
    [OPTION_MOVE] = {"move", NULL, NULL, NULL, OPTION_FOR_DRAIN, "Also move the running leases to other servers."},
    [OPTION_TO] = {"to", "HOST[:PORT],...", NULL, NULL, OPTION_FOR_DRAIN | OPTION_FOR_MOVE,
                   "The servers to move to. By default, those of YONDER_SERVERS or the configuration."},
    [OPTION_PATIENCE] = {"patience", "TIME", NULL, "1m", OPTION_FOR_DRAIN | OPTION_FOR_MOVE,
                         "How long a move waits for a moment at which the job has no work on its devices."},
    [OPTION_SLOWDOWN] = {"slowdown", "FACTOR", NULL, "1.5", OPTION_FOR_PLAN,
                         "The bound: 95% of the jobs must wait and run within this many times their time alone."},
    [OPTION_SIZES] = {"sizes", "N,...", NULL, NULL, OPTION_FOR_PLAN,
                      "The pools to try, in GPUs. By default, it searches up to --nodes."},
    [OPTION_NODES] = {"nodes", "N", NULL, NULL, OPTION_FOR_PLAN,
                      "Compare with this many nodes of one GPU. By default, the most GPUs that the jobs hold at once."},
    [OPTION_SERVER_GPUS] = {"server-gpus", "N", NULL, "4", OPTION_FOR_PLAN, "The GPUs in each server of the pool."},
    [OPTION_GPU_MEMORY] = {"gpu-memory", "SIZE", NULL, "80G", OPTION_FOR_PLAN, "The memory of each GPU."},
    [OPTION_JOB_MEMORY] = {"job-memory", "SIZE", NULL, NULL, OPTION_FOR_PLAN,
                           "What a job needs on each GPU, where its record does not say. By default, an eighth."},
    [OPTION_BUSY] = {"busy", "PERCENT", NULL, "30", OPTION_FOR_PLAN,
                     "The part of a job's time in which its GPUs work, where its record does not say."},
    [OPTION_OVERHEAD] = {"overhead", "PERCENT", NULL, "5", OPTION_FOR_PLAN,
                         "How much longer a job takes through Yonder. A ledger's jobs have that in them."},
    [OPTION_SWITCHING] = {"switching", "PERCENT", NULL, "5", OPTION_FOR_PLAN,
                          "The part of a GPU's time that is lost while several jobs want it."},
    [OPTION_SWAP] = {"swap", "SIZE", NULL, NULL, OPTION_FOR_PLAN,
                     "Admit jobs beyond a GPU's memory, with this swap-size on each server."},
    [OPTION_SWAP_RATE] = {"swap-rate", "SIZE", NULL, "20G", OPTION_FOR_PLAN,
                          "With --swap, how much memory is swapped out, or in, in a second."},
    [OPTION_PAUSE] = {"pause", "SECONDS", NULL, "0", OPTION_FOR_PLAN,
                      "With --swap, how long a job leaves its GPU alone at a time. More than 0.25 ends its turn."},
    [OPTION_AWAKE_WATTS] =
        {"awake-watts", "N", NULL, NULL, OPTION_FOR_PLAN,
         "What an idle GPU draws while a process has it open. By default the idle watts if known, or else 120."},
    [OPTION_HTML] = {"html", "FILE", NULL, NULL, OPTION_FOR_PLAN, "Also write a page with charts."},
    [OPTION_LOG] = {"log", "error|warn|info|debug|trace", "YONDER_LOG", "warn", ALL,
                    "How much to say on standard error. trace shows each call."},
};

static const char *flags[OPTION_COUNT];
static const struct option_file *file;

void option_set(enum option_id id, const char *value)
{
    flags[id] = value;
}

const char *option_flag(enum option_id id)
{
    return flags[id];
}

void option_use_file(const struct option_file *new_file)
{
    file = new_file;
}

static const char *variable_text(enum option_id id)
{
    const char *value = option_table[id].variable ? getenv(option_table[id].variable) : NULL;
    return value && *value ? value : NULL;
}

bool option_is_from_file(enum option_id id)
{
    return file && file->values[id] && !flags[id] && !variable_text(id);
}

bool option_is_stated(enum option_id id)
{
    return flags[id] || variable_text(id) || option_is_from_file(id);
}

const char *option_text(enum option_id id)
{
    if (option_is_from_file(id))
        return file->values[id];
    const char *value = flags[id] ? flags[id] : variable_text(id);
    return value ? value : option_table[id].fallback;
}

void option_export(enum option_id id)
{
    if (flags[id] || option_is_from_file(id))
        setenv(option_table[id].variable, option_text(id), 1);
}

int option_refuse(enum option_id id, const char *advice)
{
    const struct option_row *row = &option_table[id];
    bool by_flag = flags[id] || !row->variable;
    if (option_is_from_file(id))
        log_error("%s:%u: %s is \"%.80s\". Use %s.", file->path, file->lines[id], row->flag, option_text(id), advice);
    else
        log_error("%s%s is \"%.80s\". Use %s.", by_flag ? "--" : "", by_flag ? row->flag : row->variable,
                  option_text(id), advice);
    return -EINVAL;
}

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* Returns the position of `text` in "a|b|c", or -1. */
static int find_word(const char *words, const char *text)
{
    text = skip_space(text);
    for (int position = 0;; position++) {
        size_t length = strcspn(words, "|");
        if (strncasecmp(words, text, length) == 0 && !*skip_space(text + length))
            return position;
        if (!words[length])
            return -1;
        words += length + 1;
    }
}

bool option_parse_switch(const char *text, bool *out)
{
    int position = find_word("0|1|no|yes|false|true|off|on", text);
    *out = position % 2 == 1;
    return position >= 0;
}

static bool parse_whole(const char *text, const char *units, unsigned least, unsigned most, unsigned *out)
{
    text = skip_space(text);
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || find_word(units, end) < 0 || number < least || number > most)
        return false;
    *out = (unsigned)number;
    return true;
}

bool option_parse_number(const char *text, unsigned least, unsigned most, unsigned *out)
{
    return parse_whole(text, "", least, most, out);
}

bool option_parse_percent(const char *text, unsigned *out)
{
    return parse_whole(text, "|%", 1, 100, out);
}

bool option_parse_size(const char *text, uint64_t *out)
{
    text = skip_space(text);
    size_t digits = strspn(text, "0123456789.");
    char *end;
    double number = strtod(text, &end);
    int unit = find_word("|b|byte|bytes|k|kb|ki|kib|m|mb|mi|mib|g|gb|gi|gib|t|tb|ti|tib", end);
    if (unit >= 0)
        number *= (double)(1ULL << (unit / 4 * 10));
    if (!digits || end != text + digits || unit < 0 || number >= 0x1p63)
        return false;
    *out = (uint64_t)number;
    return true;
}

int option_switch(enum option_id id, bool *out)
{
    const char *text = option_text(id);
    return option_parse_switch(text ? text : "0", out) ? 0 : option_refuse(id, "1 or 0");
}

int option_number(enum option_id id, unsigned least, unsigned most, unsigned *out)
{
    if (option_parse_number(option_text(id), least, most, out))
        return 0;
    char advice[64];
    snprintf(advice, sizeof advice, "a whole number from %u to %u", least, most);
    return option_refuse(id, advice);
}

int option_real(enum option_id id, const char *unit, double least, double most, double *out)
{
    const char *text = skip_space(option_text(id));
    size_t digits = strspn(text, "0123456789.");
    char *end, advice[64];
    *out = strtod(text, &end);
    if (digits && end == text + digits && (!*skip_space(end) || find_word(unit, end) == 0) && *out >= least &&
        *out <= most)
        return 0;
    snprintf(advice, sizeof advice, "a number from %.10g to %.10g", least, most);
    return option_refuse(id, advice);
}

int option_size(enum option_id id, uint64_t *out)
{
    return option_parse_size(option_text(id), out) ? 0 : option_refuse(id, "a size such as 512M or 8G");
}

int option_copy_path(enum option_id id, char *path, size_t capacity)
{
    return (size_t)snprintf(path, capacity, "%s", option_text(id)) < capacity ? 0 : option_refuse(id, "a shorter path");
}

int option_choice(enum option_id id, unsigned *out)
{
    int position = find_word(option_table[id].value, option_text(id));
    if (position < 0) {
        char advice[96];
        snprintf(advice, sizeof advice, "one of %s", option_table[id].value);
        return option_refuse(id, advice);
    }
    *out = (unsigned)position;
    return 0;
}
