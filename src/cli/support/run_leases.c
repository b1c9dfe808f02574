#include "cli/support/run_leases.h"

#include "base/log.h"
#include "cli/support/nesting.h"
#include "cli/support/numbered_lease.h"
#include "cli/support/table.h"
#include "cli/support/watchdog.h"
#include "job/pool_options.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { SURVIVOR_POLL_US = 200000, SECOND_LOOK_US = 5000 };

int run_leases_acquire(struct run_leases *run, const struct request *request)
{
    struct pool_config config;
    int status = pool_read_options(&config);
    if (status == 0)
        status = lease_set_acquire(&run->set, &config, request);
    pool_config_fini(&config);
    if (status < 0)
        return status;
    char text[LEASE_SET_TEXT_SIZE];
    lease_set_format(&run->set, text);
    nesting_note_servers();
    return setenv(SERVERS_LEASE_VARIABLE, text, 1) < 0 ? -errno : 0;
}

int run_leases_attach(const char *number)
{
    json_t *answer = numbered_lease_ask(number, json_pack("{s:s}", "ask", "attach"));
    if (!answer)
        return -ENOENT;
    char text[LEASE_SET_TEXT_SIZE];
    snprintf(text, sizeof text, "%s@%s", field_text(answer, "token"), field_text(answer, "server"));
    json_decref(answer);
    nesting_note_servers();
    return setenv(SERVERS_LEASE_VARIABLE, text, 1) < 0 ? -errno : 0;
}

static void tell_watchdog(void *fd, const struct net_name *server)
{
    watchdog_note_moved(*(const int *)fd, server);
}

int run_leases_watch(struct run_leases *run)
{
    lease_set_pause(&run->set);
    for (const struct held_lease *lease = run->set.leases; lease < run->set.leases + run->set.count; lease++) {
        int fd = watchdog_start(&run->set.search.fanout.settings, &lease->candidate->client.server, lease->token);
        if (fd < 0) {
            log_error("cannot start the lease's watchdog: %s. %s.", strerror(-fd),
                      net_lacks_files(fd) ? NET_FILES_ADVICE : "Raise the limit on processes (ulimit -u)");
            return fd;
        }
        lease->candidate->client.on_moved = tell_watchdog;
        lease->candidate->client.context = &run->watchdog_fds[run->watchdog_count];
        run->watchdog_fds[run->watchdog_count++] = fd;
    }
    lease_set_unpause(&run->set);
    return 0;
}

/* A watchdog whose lease was not confirmed as released goes on trying by itself. */
static void dismiss_watchdogs(struct run_leases *run)
{
    for (size_t i = 0; i < run->watchdog_count; i++) {
        if (run->set.leases[i].released)
            watchdog_note_released(run->watchdog_fds[i]);
        close(run->watchdog_fds[i]);
    }
    run->watchdog_count = 0;
}

void run_leases_release(struct run_leases *run)
{
    lease_set_release(&run->set);
    dismiss_watchdogs(run);
    lease_set_close(&run->set);
}

static bool has_in_environment(long pid, const char *token)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%ld/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *entry = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = strstr(entry, token) != NULL;
    free(entry);
    fclose(file);
    return found;
}

/* Returns a process of the run, or 0. */
static long find_survivor(const char *token)
{
    DIR *processes = opendir("/proc");
    long survivor = 0;
    for (const struct dirent *entry; processes && !survivor && (entry = readdir(processes));) {
        long pid = strtol(entry->d_name, NULL, 10);
        survivor = pid > 0 && has_in_environment(pid, token) ? pid : 0;
    }
    if (processes)
        closedir(processes);
    return survivor;
}

void run_leases_detach(struct run_leases *run)
{
    lease_set_pause(&run->set);
    if (fork() != 0) {
        lease_set_close(&run->set); /* the child has its own copies of the connections */
        return;
    }
    setsid();
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    lease_set_unpause(&run->set);
    const char *token = run->set.leases[0].token;
    /* A process shows no environment for a moment as it starts a program, so one look is not enough. */
    long survivor = 0;
    for (int misses = 0; misses < 2; pace_sleep(misses ? SECOND_LOOK_US : SURVIVOR_POLL_US)) {
        survivor = survivor && has_in_environment(survivor, token) ? survivor : find_survivor(token);
        misses = survivor ? 0 : misses + 1;
    }
    lease_set_release_now(&run->set);
    dismiss_watchdogs(run);
    _exit(0);
}
