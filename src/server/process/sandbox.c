#include "server/process/sandbox.h"

#include "base/log.h"
#include "server/process/sandbox_calls.h"
#include "server/process/sandbox_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define GPU_NODE "/dev/nvidiactl"

enum { MOST_FILES = 65536 };

static bool change_user(const struct sandbox *sandbox)
{
    return setgroups((size_t)sandbox->group_count, sandbox->groups) == 0 &&
           setresgid(sandbox->group, sandbox->group, sandbox->group) == 0 &&
           setresuid(sandbox->user, sandbox->user, sandbox->user) == 0;
}

enum trial { TRIAL_PASSED, TRIAL_NO_USER, TRIAL_NO_GPU };

/* Tries in a child process whether root can become the workers' user, which in a container it may not, and whether that
 * user can open the GPUs. */
static enum trial try_user(const struct sandbox *sandbox, bool has_gpu)
{
    pid_t child = fork();
    if (child == 0 && !change_user(sandbox))
        _exit(TRIAL_NO_USER);
    if (child == 0)
        _exit(has_gpu && access(GPU_NODE, R_OK | W_OK) < 0 && errno == EACCES ? TRIAL_NO_GPU : TRIAL_PASSED);
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : TRIAL_NO_USER;
}

static int choose_user(struct sandbox *sandbox, const char *name, bool has_gpu)
{
    const struct passwd *entry = getpwnam(name);
    if (!entry) {
        log_error("this machine has no user \"%.100s\". Name another for the workers with --worker-user.", name);
        return -EINVAL;
    }
    sandbox->user = entry->pw_uid;
    sandbox->group = entry->pw_gid;
    sandbox->group_count = SANDBOX_MOST_GROUPS - 1;
    if (getgrouplist(name, sandbox->group, sandbox->groups, &sandbox->group_count) < 0)
        sandbox->group_count = SANDBOX_MOST_GROUPS - 1;
    /* Some distributions let only one group open the GPUs' device files, so workers join that group. */
    struct stat node;
    if (has_gpu && stat(GPU_NODE, &node) == 0 && node.st_gid != 0)
        sandbox->groups[sandbox->group_count++] = node.st_gid;
    if (sandbox->user == 0)
        return 0;
    enum trial trial = try_user(sandbox, has_gpu);
    if (trial == TRIAL_NO_GPU) {
        log_error("user \"%s\" may not open " GPU_NODE ". Allow that, or name another with --worker-user.", name);
        return -EACCES;
    }
    sandbox->changes_user = trial == TRIAL_PASSED;
    if (!sandbox->changes_user)
        log_warn("root cannot become \"%s\" here, so workers stay root. Map that user into "
                 "the container, or give --worker-user root.",
                 name);
    return 0;
}

int sandbox_init(struct sandbox *sandbox, bool confines, const char *user, bool has_gpu)
{
    sandbox->confines = confines;
    if (confines && !sandbox_paths_are_enforced())
        log_warn("this kernel has no Landlock, so workers can reach every file and process that their user can, other "
                 "tenants' among them. Enable it (Linux 5.13, lsm=landlock), or trust the tenants.");
    if (confines && !sandbox_calls_are_enforced())
        log_warn("this kernel has no seccomp, so workers can make any system call. Enable it, or trust the tenants.");
    return geteuid() == 0 ? choose_user(sandbox, user, has_gpu) : 0;
}

static void remember(struct sandbox *sandbox, const char *path)
{
    for (size_t i = 0; i < sandbox->secret_count; i++)
        if (strcmp(sandbox->secrets[i], path) == 0)
            return;
    char *copy = strdup(path);
    char **more = copy ? reallocarray(sandbox->secrets, sandbox->secret_count + 1, sizeof *more) : NULL;
    if (!more)
        abort(); /* to go on would leave a key within workers' reach */
    sandbox->secrets = more;
    more[sandbox->secret_count++] = copy;
}

void sandbox_add_secret(struct sandbox *sandbox, const char *path)
{
    char folder[PATH_MAX], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    /* The path may not exist yet. Then its nearest existing folder is resolved, and the rest is appended as written. */
    char *name = folder + strlen(folder);
    while (!realpath(*folder ? folder : *path == '/' ? "/" : ".", real)) {
        if (!*folder)
            return;
        name = strrchr(folder, '/') ? strrchr(folder, '/') : folder;
        *name = '\0';
    }
    const char *rest = path + (name - folder);
    size_t length = strcmp(real, "/") == 0 && *rest ? 0 : strlen(real);
    snprintf(real + length, sizeof real - length, "%s%s", *rest && *rest != '/' ? "/" : "", rest);
    remember(sandbox, real);
}

int sandbox_hand_over(const struct sandbox *sandbox, const char *folder)
{
    return !sandbox->changes_user || lchown(folder, sandbox->user, sandbox->group) == 0 ? 0 : -errno;
}

static void lower(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0)
        setrlimit(resource, &(struct rlimit){MIN(limit.rlim_cur, most), MIN(limit.rlim_max, most)});
}

static void limit_resources(const struct sandbox *sandbox)
{
    lower(RLIMIT_CORE, 0); /* a core file would hold the tenant's data */
    lower(RLIMIT_NOFILE, MOST_FILES);
    lower(RLIMIT_RTPRIO, 0);
    lower(RLIMIT_NICE, 0);
    lower(RLIMIT_MSGQUEUE, 0);
    /* The limit counts all the processes of a user. If workers run as the server's own user, it would count whatever
     * else that user runs, so it is not set. */
    if (sandbox->changes_user)
        lower(RLIMIT_NPROC, sandbox->most_tasks);
    /* When memory runs out, the kernel should kill a worker and not the server. */
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "1000");
        close(fd);
    }
}

static bool may_lock_any_memory(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, held) == 0 && held[0].effective & 1U << CAP_IPC_LOCK;
}

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* Points the variables by which drivers find their caches at the tenant's folder. They name it as the working folder,
 * since the worker may not pass through the folders above it. */
static bool enter_home(const struct sandbox_scope *scope)
{
    const char *home = scope->home ? scope->home : scope->scratch, *here = "/proc/self/cwd";
    return chdir(home ? home : "/") == 0 && setenv("HOME", here, 1) == 0 && setenv("XDG_CACHE_HOME", here, 1) == 0 &&
           setenv("CUDA_CACHE_PATH", "/proc/self/cwd/cuda", 1) == 0 &&
           (home || setenv("CUDA_CACHE_DISABLE", "1", 1) == 0) &&
           setenv("TMPDIR", scope->scratch ? scope->scratch : here, 1) == 0;
}

bool sandbox_enter(const struct sandbox *sandbox, const struct sandbox_scope *scope)
{
    /* RDMA needs locked memory. The worker loses CAP_IPC_LOCK below, so if the server has that, the worker gets an
     * unlimited RLIMIT_MEMLOCK instead. */
    if (may_lock_any_memory())
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    int rules = -1, status = 0;
    if (sandbox->confines) {
        limit_resources(sandbox);
        if (sandbox_paths_are_enforced() && (rules = sandbox_paths_draw(sandbox, scope)) < 0)
            status = rules;
    }
    if (status == 0 && !enter_home(scope))
        status = -errno;
    if (status == 0 && sandbox->changes_user && !change_user(sandbox))
        status = -errno;
    if (status == 0 && sandbox->confines && !drop_capabilities())
        status = -errno;
    if (status == 0 && rules >= 0)
        status = sandbox_paths_enforce(rules);
    if (status == 0 && sandbox->confines && sandbox_calls_are_enforced())
        status = sandbox_calls_enforce();
    if (status < 0)
        log_error("cannot put a worker in its sandbox: %s. If the tenants are trusted, use --no-sandbox.",
                  strerror(-status));
    return status == 0;
}
