/* A driver may keep its parts anywhere, so a worker may read all but what is known to be private. Landlock can only
 * allow. So a folder with something private in it is not allowed itself, and its other entries are, one by one. */
#include "server/process/sandbox_paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compat.h"

/* The kernel's interface, since its headers have it only from Linux 5.13 on. */
enum { LANDLOCK_CREATE_RULESET_VERSION = 1, LANDLOCK_RULE_PATH_BENEATH = 1 };

struct __attribute__((packed)) landlock_path_beneath_attr {
    uint64_t allowed_access;
    int32_t parent_fd;
};

enum {
    FS_EXECUTE = 1 << 0,
    FS_WRITE_FILE = 1 << 1,
    FS_READ_FILE = 1 << 2,
    FS_READ_DIR = 1 << 3,
    FS_MAKE_CHAR = 1 << 6,
    FS_MAKE_BLOCK = 1 << 11,
    FS_FIRST_VERSION = (1 << 13) - 1,
    FS_REFER = 1 << 13,    /* version 2 */
    FS_TRUNCATE = 1 << 14, /* version 3 */
    NET_TCP = 1 | 2,       /* version 4: bind and connect */

    READ = FS_EXECUTE | FS_READ_FILE | FS_READ_DIR,
    WRITE = FS_WRITE_FILE | FS_TRUNCATE,
    OWN = (FS_FIRST_VERSION | FS_REFER | FS_TRUNCATE) & ~(FS_MAKE_CHAR | FS_MAKE_BLOCK),
    FOR_FILES = (READ | WRITE) & ~FS_READ_DIR,
};

static const char *const private_folders[] = {
    "/home", "/root", "/tmp", "/var/tmp", "/run/user", "/run/secrets", "/run/credentials", "/etc/yonder", "/dev",
};

struct rules {
    int fd, error;
    uint64_t handled;
    const char **holes; /* the secrets, and after them the folders that are merely private */
    size_t hole_count;
};

static long version(void)
{
    return syscall(SYSCALL_LANDLOCK_CREATE_RULESET, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool sandbox_paths_are_enforced(void)
{
    return version() >= 1;
}

/* A path that cannot be opened gets no rule, so the worker cannot reach it. */
static void add(struct rules *rules, const char *path, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {.parent_fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC)};
    struct stat about;
    if (rule.parent_fd < 0)
        return;
    if (fstat(rule.parent_fd, &about) == 0 && !S_ISLNK(about.st_mode)) {
        rule.allowed_access = access & rules->handled & (S_ISDIR(about.st_mode) ? ~0ULL : FOR_FILES);
        if (syscall(SYSCALL_LANDLOCK_ADD_RULE, rules->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 && errno != EBADFD)
            rules->error = -errno;
    }
    close(rule.parent_fd);
}

static bool lies_in(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

/* Allows all under `path` but the holes. It has no links in it, and is empty for the root. */
static void allow_around(struct rules *rules, char path[PATH_MAX], uint64_t access) // NOLINT(misc-no-recursion)
{
    bool whole = true;
    for (size_t i = 0; i < rules->hole_count; i++) {
        if (strcmp(rules->holes[i], path) == 0)
            return;
        whole = whole && !lies_in(rules->holes[i], path);
    }
    if (whole) {
        add(rules, *path ? path : "/", access);
        return;
    }
    DIR *folder = opendir(*path ? path : "/");
    size_t length = strlen(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder)); path[length] = '\0')
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 && entry->d_type != DT_LNK &&
            (size_t)snprintf(path + length, PATH_MAX - length, "/%s", entry->d_name) < PATH_MAX - length)
            allow_around(rules, path, access);
    if (folder)
        closedir(folder);
}

static void allow(struct rules *rules, const char *path, uint64_t access)
{
    char real[PATH_MAX];
    if (path && realpath(path, real))
        allow_around(rules, strcmp(real, "/") == 0 ? memset(real, 0, 1) : real, access);
}

/* Allows reading the folders or files in a variable such as LD_LIBRARY_PATH, even within a private folder. */
static void allow_list(struct rules *rules, const char *variable)
{
    char *list = getenv(variable) ? strdup(getenv(variable)) : NULL, *rest = list;
    for (const char *path; (path = strsep(&rest, ":"));)
        if (*path == '/')
            allow(rules, path, READ);
    free(list);
}

/* Returns the folder that a secret lies in, unless the system's own files lie there too. */
static char *folder_around(const char *secret)
{
    static const char *const shared[] = {"/usr/local", "/usr/lib", "/usr/share", "/var/lib"};
    char *folder = strndup(secret, (size_t)(strrchr(secret, '/') - secret));
    bool is_shared = !folder || !*folder || !strchr(folder + 1, '/');
    for (size_t i = 0; i < sizeof shared / sizeof *shared && !is_shared; i++)
        is_shared = strcmp(folder, shared[i]) == 0;
    if (!is_shared)
        return folder;
    free(folder);
    return NULL;
}

static void add_hole(struct rules *rules, const char *path)
{
    if (path && strcmp(path, "/") != 0)
        rules->holes[rules->hole_count++] = path;
}

static void allow_system(struct rules *rules, const struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->secret_count; i++)
        add_hole(rules, folder_around(sandbox->secrets[i]));
    for (size_t i = 0; i < sizeof private_folders / sizeof *private_folders; i++)
        add_hole(rules, realpath(private_folders[i], NULL));
    /* The server's home is private too, unless it is a folder of the system's, as a system account's may be. */
    if (getenv("HOME") && *getenv("HOME") && strchr(getenv("HOME") + 1, '/') && !lies_in(getenv("HOME"), "/usr"))
        add_hole(rules, realpath(getenv("HOME"), NULL));
    allow(rules, "/", READ);
    while (rules->hole_count > sandbox->secret_count)
        free((char *)rules->holes[--rules->hole_count]);
}

static void allow_devices(struct rules *rules, bool has_gpu)
{
    static const char *const plain[] = {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/infiniband"};
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        allow(rules, plain[i], READ | WRITE);
    if (!has_gpu)
        return;
    /* The device files' own modes still apply. NVIDIA's driver keeps its IPC events in /dev/shm. */
    allow(rules, "/dev", READ | WRITE);
    allow(rules, "/dev/shm", OWN);
}

int sandbox_paths_draw(const struct sandbox *sandbox, const struct sandbox_scope *scope)
{
    long known = version();
    struct {
        uint64_t files, network;
    } handled = {FS_FIRST_VERSION | (known >= 2 ? FS_REFER : 0) | (known >= 3 ? FS_TRUNCATE : 0),
                 known >= 4 ? NET_TCP : 0};
    struct rules rules = {
        .fd = (int)syscall(SYSCALL_LANDLOCK_CREATE_RULESET, &handled, sizeof handled, 0),
        .handled = handled.files,
    };
    if (rules.fd < 0)
        return -errno;
    rules.holes =
        calloc(2 * sandbox->secret_count + sizeof private_folders / sizeof *private_folders + 1, sizeof *rules.holes);
    if (!rules.holes)
        return -ENOMEM;
    while (rules.hole_count < sandbox->secret_count) {
        rules.holes[rules.hole_count] = sandbox->secrets[rules.hole_count];
        rules.hole_count++;
    }
    allow_system(&rules, sandbox);
    allow_devices(&rules, scope->has_gpu);
    allow(&rules, "/proc", READ | WRITE); /* naming a thread writes to /proc */
    allow_list(&rules, "LD_LIBRARY_PATH");
    allow_list(&rules, "LD_PRELOAD");
    allow_list(&rules, "PATH");
    allow_list(&rules, "YONDER_CC");
    allow(&rules, scope->program, READ);
    allow(&rules, scope->driver, READ);
    allow(&rules, scope->home, OWN);
    allow(&rules, scope->scratch, OWN);
    free((void *)rules.holes);
    return rules.error ? rules.error : rules.fd;
}

int sandbox_paths_enforce(int rules)
{
    int status = syscall(SYSCALL_LANDLOCK_RESTRICT_SELF, rules, 0) < 0 ? -errno : 0;
    close(rules);
    return status;
}
