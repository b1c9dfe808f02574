#include "base/log.h"
#include "base/options.h"
#include "cli/commands/commands.h"
#include "cli/probe/explain.h"
#include "cli/profile/profile.h"
#include "cli/roam/roamer.h"
#include "cli/support/dry_run.h"
#include "cli/support/environment.h"
#include "cli/support/nesting.h"
#include "cli/support/private_server.h"
#include "cli/support/program.h"
#include "cli/support/run_leases.h"
#include "cli/support/scratch.h"
#include "cli/support/stats.h"
#include "cli/support/timing.h"
#include "job/pool_options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct run {
    char **argv;
    struct request request;
    bool explaining, roams, is_private;
    uint64_t profile_limit;
    struct run_leases leases; /* none if they are inherited */
    char scratch[PATH_MAX];   /* empty if none is needed */
};

/* Returns a wait status. */
static int run_and_report(struct run *run)
{
    const int failed = W_EXITCODE(EXIT_RUN_FAILED, 0);
    bool counting = option_text(OPTION_STATS) || run->explaining;
    const char *trace = option_text(OPTION_PROFILE);
    struct output stats_file, trace_file;
    if (environment_prepare() < 0 || ((counting || trace) && !*run->scratch && scratch_create(run->scratch) < 0) ||
        (option_text(OPTION_STATS) && stats_open_file(&stats_file, option_text(OPTION_STATS)) < 0) ||
        (trace && profile_begin(&trace_file, trace, run->scratch, run->profile_limit) < 0))
        return failed;
    if (counting)
        setenv("YONDER_STATS_DIR", run->scratch, 1);
    /* A nested run is explained by what its lease gains meanwhile, and one that attaches by all that the lease has. */
    bool is_nested = run->leases.set.count == 0 && !option_text(OPTION_ATTACH);
    json_t *before = run->explaining && is_nested ? explain_read_leases() : NULL;
    double start = timing_now();
    int status = program_supervise(run->argv);
    double seconds = timing_now() - start;
    lease_set_report(&run->leases.set, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    json_t *sum = counting ? stats_sum(run->scratch) : NULL;
    if (option_text(OPTION_STATS) && stats_write_file(&stats_file, sum) < 0 && status == 0)
        status = failed;
    if (trace && profile_finish(&trace_file, run->scratch) < 0 && status == 0)
        status = failed;
    if (run->explaining)
        explain_run(sum, before, option_text(OPTION_ATTACH) ? -1 : seconds);
    json_decref(before);
    json_decref(sum);
    return status;
}

/* Whether the program only looks at devices through NVML, and the flags ask for nothing. */
static bool is_monitor(const struct run *run)
{
    static const char *const monitors[] = {"nvidia-smi", "nvitop", "nvtop", "gpustat"};
    if (run->is_private || option_flag(OPTION_GPUS) || option_flag(OPTION_MEMORY) || option_flag(OPTION_SHARE) ||
        option_flag(OPTION_EXCLUSIVE) || option_flag(OPTION_WAIT))
        return false;
    for (size_t i = 0; i < sizeof monitors / sizeof *monitors; i++)
        if (strcmp(basename(run->argv[0]), monitors[i]) == 0)
            return true;
    return false;
}

/* A monitor for which no device is free runs with no lease: the client library then finds devices to show by itself. */
static int take_leases(struct run *run)
{
    if (!is_monitor(run))
        return run_leases_acquire(&run->leases, &run->request);
    struct request attempt = run->request;
    attempt.quiet = true;
    attempt.wait = run->request.wait = false;
    int status = run_leases_acquire(&run->leases, &attempt);
    if (status != -EBUSY)
        return status == 0 || status == -EINVAL ? status : run_leases_acquire(&run->leases, &run->request);
    if (servers_are_from_file())
        option_set(OPTION_SERVER, option_text(OPTION_SERVER));
    return unsetenv(SERVERS_LEASE_VARIABLE);
}

static int attach(void)
{
    static const enum option_id asking[] = {OPTION_GPUS,     OPTION_MEMORY, OPTION_SHARE, OPTION_EXCLUSIVE,
                                            OPTION_WAIT,     OPTION_POLICY, OPTION_NAME,  OPTION_DRY_RUN,
                                            OPTION_PRIORITY, OPTION_SPILL,  OPTION_ROAM};
    for (size_t i = 0; i < sizeof asking / sizeof *asking; i++) {
        if (option_flag(asking[i])) {
            log_error("--attach joins a lease as it is. Leave out --%s.", option_table[asking[i]].flag);
            return EXIT_USAGE;
        }
    }
    return run_leases_attach(option_text(OPTION_ATTACH)) < 0 ? EXIT_RUN_FAILED : EXIT_SUCCESS;
}

/* Returns a wait status. */
static int lease_and_run(struct run *run, bool inherits)
{
    if (!inherits && take_leases(run) < 0)
        return W_EXITCODE(EXIT_RUN_FAILED, 0);
    bool holds = run->leases.set.count > 0;
    /* Signals are held only from here on, so that until now one could end a wait in a queue. */
    if (!run->is_private)
        program_hold_signals();
    /* A private server ends with this process, and so needs no watchdog. */
    bool ready = run->is_private || run_leases_watch(&run->leases) == 0;
    if (run->roams && run->is_private)
        log_warn("this job goes on without --roam, since that takes a pool. Give --server.");
    struct roamer *roamer = ready && run->roams && !run->is_private ? roamer_start(&run->leases.set) : NULL;
    int status = ready ? run_and_report(run) : W_EXITCODE(EXIT_RUN_FAILED, 0);
    bool has_survivors = !run->is_private && holds && program_has_survivors();
    if (roamer)
        lease_set_unpause(&run->leases.set); /* so that it follows a last move */
    roamer_stop(roamer, has_survivors);
    if (run->is_private)
        lease_set_close(&run->leases.set);
    else if (has_survivors)
        run_leases_detach(&run->leases);
    else if (holds)
        run_leases_release(&run->leases);
    return status;
}

int run_main(char **operands)
{
    static struct run run;
    bool is_dry;
    run.argv = operands;
    if (option_switch(OPTION_EXPLAIN, &run.explaining) < 0 || option_switch(OPTION_DRY_RUN, &is_dry) < 0 ||
        option_switch(OPTION_ROAM, &run.roams) < 0 || profile_read_limit(&run.profile_limit) < 0 ||
        request_read(operands, &run.request) < 0)
        return EXIT_USAGE;
    int failure = option_text(OPTION_ATTACH) ? attach() : EXIT_SUCCESS;
    if (failure)
        return failure;
    bool inherits =
        option_text(OPTION_ATTACH) || (servers_are_leased() && !request_is_stated() && !nesting_names_other_servers());
    run.is_private = !inherits && !servers_are_set();
    pid_t server = 0;
    if (run.is_private) {
        program_hold_signals();
        if (scratch_create(run.scratch) < 0)
            return EXIT_RUN_FAILED;
        server = private_server_start(run.scratch);
        if (!run.request.states_gpus)
            run.request.gpus = 0;
    }
    int status = server < 0 ? W_EXITCODE(EXIT_RUN_FAILED, 0)
                 : is_dry   ? W_EXITCODE(dry_run(&run.request), 0)
                            : lease_and_run(&run, inherits);
    if (server > 0)
        private_server_stop(server);
    if (*run.scratch)
        scratch_remove(run.scratch);
    return program_mirror_end(status);
}
