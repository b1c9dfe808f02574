/* The SPANK plugin: with --yonder-gpus=N, a job runs under "yonder lease", which holds its lease until a pipe closes.
 *
 * A job has one lease. srun holds it if there is none yet; a batch job's is taken as its script starts. Either way the
 * program runs as the job's user, and this process keeps the pipe, so the lease ends however the job does. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/compat.h"

SPANK_PLUGIN(yonder, 1)

/* srun passes a variable whose name starts with SLURM_ to its tasks whatever --export says, so each has such a copy. */
#define COPY "SLURM_YONDER_"
#define OWNER COPY "JOB"
#define LEASE "YONDER_LEASE"
#define PROGRAM "program="

enum { MOST_GPUS = 512, MOST_ARGUMENTS = 64, NUMBER_SIZE = 16 };

static char gpus[NUMBER_SIZE];
static int lease_input[2] = {-1, -1}; /* a pipe to `yonder lease`, which holds its lease until this closes */
static FILE *answers;

static int on_gpus(int id, const char *text, int remote)
{
    (void)id, (void)remote;
    char *end;
    long count = strtol(text ? text : "", &end, 10);
    if (*end || count < 1 || count > MOST_GPUS) {
        slurm_error("yonder: --yonder-gpus is \"%.40s\". Use a whole number from 1 to %d.", text, MOST_GPUS);
        return -1;
    }
    snprintf(gpus, sizeof gpus, "%ld", count);
    return 0;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    (void)count, (void)arguments;
    static struct spank_option option = {"yonder-gpus", "N", "Lease N GPUs of the Yonder pool for the job.", 1, 0,
                                         on_gpus};
    return spank_context() == S_CTX_SLURMD || spank_option_register(spank, &option) == ESPANK_SUCCESS ? 0 : -1;
}

/* job_submit.lua turns this into licences. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **arguments)
{
    (void)count, (void)arguments;
    return !*gpus || spank_remote(spank) || spank_job_control_setenv(spank, "YONDER_GPUS", gpus, 1) == ESPANK_SUCCESS
               ? 0
               : -1;
}

static bool set(spank_t spank, const char *name, const char *value)
{
    return spank_remote(spank) ? spank_setenv(spank, name, value, 1) == ESPANK_SUCCESS : setenv(name, value, 1) == 0;
}

/* Gives the job's id, and returns whether the environment has that job's lease. It may have the lease of another job,
 * from which this one was submitted. */
static bool has_lease(spank_t spank, char job[NUMBER_SIZE])
{
    uint32_t id = 0;
    spank_get_item(spank, S_JOB_ID, &id);
    snprintf(job, NUMBER_SIZE, "%u", id);
    char remote[NUMBER_SIZE] = "";
    if (spank_remote(spank))
        spank_getenv(spank, OWNER, remote, sizeof remote);
    const char *owner = spank_remote(spank) ? remote : getenv(OWNER);
    return owner && strcmp(owner, job) == 0;
}

/* The plugin is lib/yonder/yonder-slurm.so, and the program bin/yonder. */
static void find_program(char path[PATH_MAX])
{
    Dl_info self;
    char real[PATH_MAX] = "";
    if (dladdr(gpus, &self) && realpath(self.dli_fname, real))
        *strrchr(real, '/') = '\0';
    snprintf(path, PATH_MAX, "%.4000s/../../bin/yonder", real);
}

/* It is nobody's child, so that a job that waits for all of its own does not wait for it. Returns its output. */
static FILE *start(char **argv, char **environment)
{
    int output[2];
    if (lease_input[0] < 0 || access(argv[0], X_OK) < 0 || pipe2(output, O_CLOEXEC) < 0)
        return NULL;
    pid_t child = fork();
    if (child == 0) {
        sigset_t none;
        sigemptyset(&none);
        if (fork() == 0 && dup2(lease_input[0], STDIN_FILENO) >= 0 && dup2(output[1], STDOUT_FILENO) >= 0) {
            compat_close_from(STDERR_FILENO + 1);
            sigprocmask(SIG_SETMASK, &none, NULL);
            execve(argv[0], argv, environment);
        }
        _exit(EXIT_FAILURE);
    }
    close(output[1]);
    FILE *stream = child > 0 ? fdopen(output[0], "r") : NULL;
    if (child > 0)
        waitpid(child, NULL, 0);
    if (!stream)
        close(output[0]);
    return stream;
}

/* Sets each NAME=VALUE that the program prints. The lease comes last. */
static bool take_environment(spank_t spank)
{
    char *line = NULL, copy[128];
    size_t capacity = 0;
    bool sound = true, complete = false;
    while (sound && !complete) {
        errno = 0;
        if (getline(&line, &capacity, answers) < 0) {
            sound = errno == EINTR;
            clearerr(answers);
            continue;
        }
        char *value = line;
        const char *name = strsep(&value, "=");
        snprintf(copy, sizeof copy, COPY "%s", name);
        value = strsep(&value, "\n");
        sound = value && set(spank, name, value) && set(spank, copy, value);
        complete = strcmp(name, LEASE) == 0;
    }
    free(line);
    return sound;
}

/* The plugin's arguments in plugstack.conf go to the program. */
static int lease(spank_t spank, int count, char **arguments, char **environment, const char *job)
{
    char program[PATH_MAX], name[32];
    find_program(program);
    snprintf(name, sizeof name, "slurm-%s", job);
    char *argv[MOST_ARGUMENTS] = {program, "lease", "--wait", "--gpus", gpus, "--name", name}, **end = argv;
    while (*end)
        end++;
    for (int i = 0; i < count; i++) {
        if (end + 1 == argv + MOST_ARGUMENTS) {
            slurm_error("yonder: the plugin has too many arguments. Shorten its line in plugstack.conf.");
            return -1;
        }
        if (strncmp(arguments[i], PROGRAM, strlen(PROGRAM)) == 0)
            argv[0] = arguments[i] + strlen(PROGRAM);
        else
            *end++ = arguments[i];
    }
    answers = start(argv, environment);
    if (!answers)
        slurm_error("yonder: cannot run \"%s\": %s. Name it with " PROGRAM "PATH in plugstack.conf.", argv[0],
                    strerror(errno));
    else if (take_environment(spank) && set(spank, OWNER, job))
        return 0;
    else
        slurm_error("yonder: job %s has no lease of --yonder-gpus=%s, so it does not run.", job, gpus);
    return -1;
}

int slurm_spank_local_user_init(spank_t spank, int count, char **arguments)
{
    char job[NUMBER_SIZE];
    if (!*gpus || has_lease(spank, job))
        return 0;
    if (pipe2(lease_input, O_CLOEXEC) < 0)
        lease_input[0] = -1;
    if (lease(spank, count, arguments, environ, job) == 0)
        return 0;
    /* On a failure here srun would exit and leave its allocation and licences held, so the tasks fail instead. */
    return unsetenv(COPY LEASE) == 0 && set(spank, OWNER, job) ? 0 : -1;
}

static bool leases_for_a_script(spank_t spank)
{
    uint32_t step = 0;
    return *gpus && spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS && step == SLURM_BATCH_SCRIPT;
}

/* In slurmstepd, before it forks the script. A failure here could drain the node, so the task reports it. */
int slurm_spank_user_init(spank_t spank, int count, char **arguments)
{
    (void)count, (void)arguments;
    if (leases_for_a_script(spank) && pipe2(lease_input, O_CLOEXEC) < 0)
        lease_input[0] = -1;
    return 0;
}

static int restore_environment(spank_t spank)
{
    char **environment, name[128];
    /* Setting a variable may move the list. */
    for (size_t i = 0; spank_get_item(spank, S_JOB_ENV, &environment) == ESPANK_SUCCESS && environment[i]; i++) {
        const char *entry = environment[i], *equals = strchr(entry, '=');
        if (strncmp(entry, COPY, strlen(COPY)) != 0 || strncmp(entry, OWNER "=", strlen(OWNER "=")) == 0 || !equals)
            continue;
        entry += strlen(COPY);
        snprintf(name, sizeof name, "%.*s", (int)(equals - entry), entry);
        if (!set(spank, name, equals + 1))
            return -1;
    }
    return 0;
}

static int lease_for_a_script(spank_t spank, int count, char **arguments, const char *job)
{
    char **environment;
    if (spank_get_item(spank, S_JOB_ENV, &environment) != ESPANK_SUCCESS)
        return -1;
    /* scancel must be able to end a wait. Its signal is blocked, and proctrack/linuxproc spares what has slurmstepd's
     * name. */
    prctl(PR_SET_NAME, "yonder-wait");
    sigset_t ending, before;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &ending, &before);
    int status = lease(spank, count, arguments, environment, job);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}

/* In the task's own process, as the user: messages go to the job's output, and a failure is the job's alone. */
int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    char job[NUMBER_SIZE], value[2];
    bool leased = has_lease(spank, job);
    if (leases_for_a_script(spank))
        return lease_for_a_script(spank, count, arguments, job);
    if (!leased)
        return 0;
    if (spank_getenv(spank, COPY LEASE, value, sizeof value) == ESPANK_ENV_NOEXIST)
        return -1; /* srun has said why */
    return spank_getenv(spank, LEASE, value, sizeof value) == ESPANK_ENV_NOEXIST ? restore_environment(spank) : 0;
}

/* srun waits for the program to end, so that the next command finds the devices free. */
int slurm_spank_exit(spank_t spank, int count, char **arguments)
{
    (void)spank, (void)count, (void)arguments;
    if (lease_input[1] >= 0)
        close(lease_input[1]);
    lease_input[1] = -1;
    while (answers && getc(answers) != EOF)
        continue;
    return 0;
}
