/* For schedulers and other launchers, which start the programs themselves. */
#include "base/pace.h"
#include "cli/commands/commands.h"
#include "cli/support/environment.h"
#include "cli/support/nesting.h"
#include "pool/lease_set.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool leased;

/* Whoever started us may die while we wait in a queue. */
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
    static struct holding holding;
    if (holding_acquire(&holding, &request) < 0)
        return EXIT_RUN_FAILED;
    leased = true;
    nesting_note_servers();
    /* What a terminal or a scheduler sends to a whole job is for its programs, which may need the lease to the end. */
    static const int theirs[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof theirs / sizeof *theirs && !isatty(STDIN_FILENO); i++)
        signal(theirs[i], SIG_IGN);
    bool printed = holding_watch(&holding) == 0 && environment_prepare() == 0 && environment_print(stdout) == 0;
    char byte;
    for (ssize_t got = printed; got > 0 || (got < 0 && errno == EINTR);)
        got = read(STDIN_FILENO, &byte, 1);
    holding_release(&holding);
    return printed ? EXIT_SUCCESS : EXIT_RUN_FAILED;
}
