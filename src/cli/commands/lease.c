/* For schedulers and other launchers, which start the programs themselves. */
#include "base/pace.h"
#include "cli/commands/commands.h"
#include "cli/support/environment.h"
#include "cli/support/run_leases.h"
#include "job/pool_options.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool leased;

/* Ends this process if the launcher, which reads its output, dies while the request is still in a queue. */
static void *end_with_reader(void *unused)
{
    poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, -1);
    if (!leased)
        _exit(EXIT_RUN_FAILED);
    return unused;
}

int lease_main(char **operands)
{
    (void)operands;
    struct request request;
    if (request_read(NULL, &request) < 0)
        return EXIT_USAGE;
    signal(SIGPIPE, SIG_IGN);
    if (request.wait)
        pace_start_thread("yonder-watch", end_with_reader, NULL);
    static struct run_leases leases;
    if (run_leases_acquire(&leases, &request) < 0)
        return EXIT_RUN_FAILED;
    leased = true;
    /* A scheduler sends these signals to every process of a job. The programs may still need the lease while they
     * handle one, so they are ignored here, unless a person at a terminal is the launcher. */
    static const int theirs[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof theirs / sizeof *theirs && !isatty(STDIN_FILENO); i++)
        signal(theirs[i], SIG_IGN);
    bool printed = run_leases_watch(&leases) == 0 && environment_prepare() == 0 && environment_print(stdout) == 0;
    char byte;
    for (ssize_t got = printed; got > 0 || (got < 0 && errno == EINTR);)
        got = read(STDIN_FILENO, &byte, 1);
    run_leases_release(&leases);
    return printed ? EXIT_SUCCESS : EXIT_RUN_FAILED;
}
