#include "server/lease/state.h"

#include "base/log.h"
#include "base/os/filesystem.h"
#include "link/core/net.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Raise the version when a record changes, or the layout of an account, or the packets between server and worker. A
 * server adopts only records of its own version. */
enum { STATE_VERSION = 4, NAME_SIZE = 64 };

static json_t *hex(const void *bytes, size_t size)
{
    char text[2 * PROTOCOL_SECRET_SIZE + 1];
    return OPENSSL_buf2hexstr_ex(text, sizeof text, NULL, bytes, size, '\0') ? json_string(text) : NULL;
}

static bool unhex(const char *text, void *bytes, size_t size)
{
    return strlen(text) == 2 * size && OPENSSL_hexstr2buf_ex(bytes, size, NULL, text, '\0');
}

static bool copy(char *to, size_t capacity, const char *text)
{
    return (size_t)snprintf(to, capacity, "%s", text) < capacity;
}

static void read_line(const char *path, char *line, int capacity)
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, capacity, file))
        *line = '\0';
    if (file)
        fclose(file);
}

static void warn(struct state *state, int error)
{
    if (!state->warned)
        log_warn("cannot write to \"%s\": %s. Jobs go on, but new ones will not outlast a restart of this server.",
                 state->path, strerror(error));
    state->warned = true;
}

/* Takes over `record`. */
static bool store(struct state *state, const char *name, json_t *record)
{
    json_object_set_new(record, "version", json_integer(STATE_VERSION));
    int fd = openat(state->folder, "partial", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    char *text = fd < 0 ? NULL : json_dumps(record, JSON_COMPACT);
    bool stored = text && dprintf(fd, "%s\n", text) > 0 && renameat(state->folder, "partial", state->folder, name) == 0;
    if (!stored)
        warn(state, errno);
    if (fd >= 0)
        close(fd);
    free(text);
    json_decref(record);
    return stored;
}

static json_t *load(const struct state *state, const char *name)
{
    int fd = openat(state->folder, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    json_t *record = file ? json_loadf(file, 0, NULL) : NULL;
    if (file)
        fclose(file);
    return record;
}

/* ---- The folder */

static bool is_numbered(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 && name[length] && !name[length + strspn(name + length, "0123456789")];
}

static int is_lease(const struct dirent *entry)
{
    return is_numbered(entry->d_name, "lease-");
}

static int is_worker(const struct dirent *entry)
{
    return is_numbered(entry->d_name, "worker-");
}

static int is_record(const struct dirent *entry)
{
    return is_lease(entry) || is_worker(entry) || is_numbered(entry->d_name, "socket-");
}

static void clear(const struct state *state)
{
    struct dirent **entries = NULL;
    for (int i = scandirat(state->folder, ".", &entries, is_record, NULL); i-- > 0; free(entries[i]))
        unlinkat(state->folder, entries[i]->d_name, 0);
    free(entries);
}

static void take_over(struct state *state)
{
    char boot[64];
    read_line("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    const char *stored_boot, *secret, *name;
    json_t *record = load(state, "server");
    bool continues =
        json_unpack(record, "{s:s, s:s, s:s}", "boot", &stored_boot, "secret", &secret, "socket", &name) == 0 &&
        strcmp(boot, stored_boot) == 0 && unhex(secret, state->secret, sizeof state->secret) &&
        unhex(name, state->socket_name, sizeof state->socket_name);
    json_decref(record);
    if (continues)
        return;
    clear(state);
    store(state, "server",
          json_pack("{s:s, s:o, s:o}", "boot", boot, "secret", hex(state->secret, sizeof state->secret), "socket",
                    hex(state->socket_name, sizeof state->socket_name)));
}

/* Returns what is wrong, or null. */
static const char *claim_folder(struct state *state)
{
    char path[PATH_MAX];
    copy(path, sizeof path, state->path);
    filesystem_make_parents(path);
    struct stat about;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) ||
        (state->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 || fstat(state->folder, &about) < 0)
        return strerror(errno);
    /* Whoever can write there chooses whom this server kills, and whoever can read there can pose as any client. */
    if (about.st_uid != geteuid() || about.st_mode & (S_IRWXG | S_IRWXO))
        return "it must be this user's, with mode 700";
    return flock(state->folder, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK ? "another server is using it" : NULL;
}

int state_open(struct state *state, const char *path, bool is_optional, const struct inventory *inventory)
{
    *state = (struct state){.folder = -1, .path = path, .inventory = inventory};
    if (getentropy(state->secret, sizeof state->secret) < 0 ||
        getentropy(state->socket_name, sizeof state->socket_name) < 0) {
        log_error("the kernel gives no random numbers: %m. Allow the server the getrandom call.");
        return -EIO;
    }
    const char *problem = *path ? claim_folder(state) : NULL;
    if (problem) {
        log_line(is_optional ? LOG_LEVEL_WARN : LOG_LEVEL_ERROR,
                 "cannot keep the server's state in \"%s\": %s. %shoose another --state-dir.", path, problem,
                 is_optional ? "Jobs will end with this server; c" : "C");
        state_close(state);
    } else if (*path) {
        take_over(state);
    }
    return problem && !is_optional ? -EACCES : 0;
}

void state_close(struct state *state)
{
    if (state->folder >= 0)
        close(state->folder);
    state->folder = -1;
}

static const char *name_of(const char *kind, int64_t number, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "%s-%" PRId64, kind, number);
    return name;
}

static void drop(const struct state *state, const char *kind, int64_t number)
{
    if (state->folder >= 0)
        unlinkat(state->folder, name_of(kind, number, (char[NAME_SIZE]){0}), 0);
}

static void *read_all(struct state *state, int (*filter)(const struct dirent *),
                      bool (*parse)(const struct state *, json_t *, void *), size_t size, size_t *count)
{
    struct dirent **entries = NULL;
    int found = state->folder < 0 ? 0 : scandirat(state->folder, ".", &entries, filter, versionsort);
    char *records = found > 0 ? calloc((size_t)found, size) : NULL;
    *count = 0;
    for (int i = 0; i < found; free(entries[i++])) {
        json_t *record = load(state, entries[i]->d_name);
        if (records && json_integer_value(json_object_get(record, "version")) == STATE_VERSION &&
            parse(state, record, memset(records + *count * size, 0, size)))
            ++*count;
        else
            log_warn("cannot adopt \"%s/%s\", which is of another version or for other devices. If its program still "
                     "runs, this server does not count it; remove the file once that has ended.",
                     state->path, entries[i]->d_name);
        json_decref(record);
    }
    free(entries);
    return records;
}

/* ---- Draining */

bool state_save_drain(struct state *state, const struct drain *drain)
{
    if (state->folder < 0)
        return !drain->is_on;
    if (!drain->is_on)
        return (unlinkat(state->folder, "drain", 0) == 0 || errno == ENOENT) && fsync(state->folder) == 0;
    if (!store(state, "drain", json_pack("{s:f, s:s}", "deadline", drain->deadline, "reason", drain->reason)))
        return false;
    int fd = openat(state->folder, "drain", O_RDONLY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0 && fsync(state->folder) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

/* A record that is damaged or of another version still means that the server drains. */
struct drain state_read_drain(const struct state *state)
{
    struct drain drain = {.is_on = state->folder >= 0 && faccessat(state->folder, "drain", F_OK, 0) == 0};
    json_t *record = drain.is_on ? load(state, "drain") : NULL;
    const char *reason;
    if (json_unpack(record, "{s:F, s:s}", "deadline", &drain.deadline, "reason", &reason) == 0)
        copy(drain.reason, sizeof drain.reason, reason);
    json_decref(record);
    return drain;
}

/* ---- Leases */

void state_save_lease(struct state *state, const struct lease *lease)
{
    if (state->folder < 0)
        return;
    const struct lease_request *request = &lease->request;
    char key[KEY_IDENTITY_SIZE];
    key_identity(&lease->key, key);
    json_t *claims = json_array();
    for (const struct claim *claim = lease->claims; claim < lease->claims + lease->devices.count; claim++)
        json_array_append_new(claims, json_pack("{s:s, s:I}", "device", state->inventory->devices[claim->device].uuid,
                                                "memory", (json_int_t)claim->memory));
    store(state, name_of("lease", lease->id, (char[NAME_SIZE]){0}),
          json_pack("{s:I, s:s, s:o, s:o, s:I, s:f, s:I, s:i, s:b, s:b, s:s, s:s, s:f, s:o, s:s, s:I, s:b}", "id",
                    (json_int_t)lease->id, "key", key, "token", hex(lease->token, sizeof lease->token), "claims",
                    claims, "pinned", (json_int_t)lease->account->terms[ACCOUNT_HOST].limit, "started", lease->started,
                    "memory", (json_int_t)request->memory, "share", request->share, "exclusive", request->exclusive,
                    "implicit", request->implicit, "program", request->program, "job", request->job, "latency",
                    request->latency, "owner", owner_to_json(&request->owner), "priority",
                    priority_name(request->priority), "spill", (json_int_t)request->spill, "peers",
                    request->has_peers));
}

void state_drop_lease(struct state *state, int64_t id)
{
    drop(state, "lease", id);
}

bool state_has_lease(const struct state *state, int64_t id)
{
    return faccessat(state->folder, name_of("lease", id, (char[NAME_SIZE]){0}), F_OK, 0) == 0;
}

static bool parse_claim(const struct inventory *inventory, json_t *claim, struct lease_record *out)
{
    const char *uuid;
    json_int_t memory;
    if (out->devices.count == ACCOUNT_MAX_DEVICES ||
        json_unpack(claim, "{s:s, s:I}", "device", &uuid, "memory", &memory) < 0)
        return false;
    unsigned device = 0;
    while (device < inventory->count && strcmp(inventory->devices[device].uuid, uuid) != 0)
        device++;
    out->memory[out->devices.count] = (uint64_t)memory;
    out->devices.numbers[out->devices.count++] = (uint8_t)device;
    return device < inventory->count;
}

static bool parse_lease(const struct state *state, json_t *record, void *into)
{
    struct lease_record *out = into;
    struct lease_request *request = &out->request;
    const char *key, *token, *program, *job;
    json_t *claims;
    json_int_t id, pinned, memory;
    int share, exclusive, implicit;
    if (json_unpack(record, "{s:I, s:s, s:s, s:o, s:I, s:F, s:I, s:i, s:b, s:b, s:s, s:s, s:F}", "id", &id, "key", &key,
                    "token", &token, "claims", &claims, "pinned", &pinned, "started", &out->started, "memory", &memory,
                    "share", &share, "exclusive", &exclusive, "implicit", &implicit, "program", &program, "job", &job,
                    "latency", &request->latency) < 0)
        return false;
    for (size_t i = 0; i < json_array_size(claims); i++)
        if (!parse_claim(state->inventory, json_array_get(claims, i), out))
            return false;
    out->id = id;
    out->pinned_limit = (uint64_t)pinned;
    request->gpus = out->devices.count;
    request->memory = (uint64_t)memory;
    request->spill = (uint64_t)json_integer_value(json_object_get(record, "spill"));
    request->share = (unsigned)share;
    request->exclusive = exclusive;
    request->implicit = implicit;
    request->has_peers = json_is_true(json_object_get(record, "peers"));
    const char *priority = json_string_value(json_object_get(record, "priority"));
    if (!priority || !priority_parse(priority, &request->priority))
        return false;
    request->owner = owner_from_json(json_object_get(record, "owner"));
    return out->devices.count > 0 && copy(out->key, sizeof out->key, key) &&
           unhex(token, out->token, sizeof out->token) && copy(request->program, sizeof request->program, program) &&
           copy(request->job, sizeof request->job, job);
}

struct lease_record *state_read_leases(struct state *state, size_t *count)
{
    return read_all(state, is_lease, parse_lease, sizeof(struct lease_record), count);
}

/* ---- Workers */

/* Returns when the process started, or -1 if it has ended. */
static int64_t birth_of(pid_t pid)
{
    enum { FIELDS_FROM_STATE_TO_START = 19 };
    char path[NAME_SIZE], line[1024] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, line, sizeof line - 1) > 0;
    if (fd >= 0)
        close(fd);
    /* The process's name comes first and may hold spaces and brackets, so fields are counted from the last ')'. */
    const char *field = known ? strrchr(line, ')') : NULL;
    for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_START; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : -1;
}

bool state_worker_lives(const struct worker_record *record)
{
    return record->born >= 0 && birth_of(record->pid) == record->born;
}

/* Binds or connects to the socket at which a worker waits for the next server. The path goes through the folder's
 * descriptor, since a socket's path may have only 108 bytes. */
static int open_adoption_socket(const struct state *state, pid_t pid,
                                int (*attach)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    char path[NAME_SIZE];
    snprintf(path, sizeof path, "/proc/self/fd/%d/socket-%d", state->folder, pid);
    struct net_address address;
    net_local_address(path, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && attach(fd, (struct sockaddr *)&address.storage, address.size) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

int state_call_worker(const struct state *state, pid_t pid)
{
    return open_adoption_socket(state, pid, connect);
}

int state_save_worker(struct state *state, struct worker_record *record)
{
    if (state->folder < 0 || (record->lease && !state_has_lease(state, record->lease)))
        return -1;
    record->born = birth_of(record->pid);
    drop(state, "socket", record->pid);
    int listener = open_adoption_socket(state, record->pid, bind);
    if (listener < 0 || listen(listener, SOMAXCONN) < 0)
        warn(state, errno);
    else if (store(state, name_of("worker", record->pid, (char[NAME_SIZE]){0}),
                   json_pack("{s:i, s:I, s:I, s:i, s:i, s:s, s:o, s:o, s:s}", "pid", record->pid, "born",
                             (json_int_t)record->born, "lease", (json_int_t)record->lease, "slot", record->slot, "kind",
                             record->kind, "key", record->key, "ticket", hex(record->ticket, sizeof record->ticket),
                             "secret", hex(record->secret, sizeof record->secret), "scratch", record->scratch)))
        return listener;
    if (listener >= 0)
        close(listener);
    drop(state, "socket", record->pid);
    return -1;
}

void state_drop_worker(struct state *state, pid_t pid)
{
    drop(state, "socket", pid);
    drop(state, "worker", pid);
}

static bool parse_worker(const struct state *state, json_t *record, void *into)
{
    (void)state;
    struct worker_record *out = into;
    const char *key, *ticket, *secret, *scratch;
    json_int_t born, lease;
    int slot, kind;
    if (json_unpack(record, "{s:i, s:I, s:I, s:i, s:i, s:s, s:s, s:s, s:s}", "pid", &out->pid, "born", &born, "lease",
                    &lease, "slot", &slot, "kind", &kind, "key", &key, "ticket", &ticket, "secret", &secret, "scratch",
                    &scratch) < 0)
        return false;
    out->born = born;
    out->lease = lease;
    out->slot = (unsigned)slot;
    out->kind = kind;
    return out->pid > 1 && out->slot < ACCOUNT_SLOTS && copy(out->key, sizeof out->key, key) &&
           unhex(ticket, out->ticket, sizeof out->ticket) && unhex(secret, out->secret, sizeof out->secret) &&
           copy(out->scratch, sizeof out->scratch, scratch);
}

struct worker_record *state_read_workers(struct state *state, size_t *count)
{
    return read_all(state, is_worker, parse_worker, sizeof(struct worker_record), count);
}
