/* Reads the command line against the option table, and prints help from it. */
#include "base/log.h"
#include "base/options.h"
#include "base/parse/spelling.h"
#include "cli/commands/commands.h"
#include "cli/probe/link_probe.h"
#include "cli/support/config.h"
#include "cli/support/nesting.h"
#include "link/core/protocol.h"
#include "server/process/device_probe.h"
#include "server/process/spawn.h"
#include "server/process/starter.h"
#include "server/usage/energy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Values of `operand_count` besides a fixed number: one or more files, a program with its arguments, or the same but
 * optional. Whatever follows a program's name is the program's. */
enum { OPERANDS_FILES = -1, OPERANDS_PROGRAM = -2, OPERANDS_PERHAPS_PROGRAM = -3 };

static const struct command {
    const char *name;
    int (*main)(char **operands);
    unsigned options;
    int operand_count;
    const char *operands;
    const char *help;
} commands[] = {
    {"keygen", keygen_main, OPTION_FOR_KEYGEN, 1, " FILE", "Write a new key, for a server and its clients to share."},
    {"serve", serve_main, OPTION_FOR_SERVE, 0, "", "Offer this machine's GPUs to those who hold the key."},
    {"run", run_main, OPTION_FOR_RUN, OPERANDS_PROGRAM, " [--] PROGRAM [ARGUMENT...]",
     "Run a CUDA program on a server's GPU."},
    {"lease", lease_main, OPTION_FOR_LEASE, 0, "",
     "Take a lease, print the environment that uses it, and hold it until the input ends."},
    {"status", status_main, OPTION_FOR_STATUS, 0, "", "Show the pool's devices and your leases."},
    {"top", top_main, OPTION_FOR_TOP, 0, "", "Show the same, live."},
    {"usage", usage_main, OPTION_FOR_USAGE, 0, "", "Report time, traffic and energy by tenant and period."},
    {"drain", drain_main, OPTION_FOR_DRAIN, 0, "", "Have servers refuse new leases and let the running ones finish."},
    {"kill", kill_main, OPTION_FOR_KILL, 1, " LEASE", "End a lease, by its number in status, and free its devices."},
    {"suspend", suspend_main, OPTION_FOR_SUSPEND, 1, " LEASE",
     "Move a lease's device memory to the server's host memory, until its program needs it again."},
    {"move", move_main, OPTION_FOR_MOVE, 1, " LEASE",
     "Move a running lease, with its processes' state, to another server."},
    {"bench", bench_main, OPTION_FOR_BENCH, 0, "", "Time the link to a server and CUDA through it, beside raw TCP."},
    {"doctor", doctor_main, OPTION_FOR_DOCTOR, OPERANDS_PERHAPS_PROGRAM, " [[--] PROGRAM [ARGUMENT...]]",
     "Check the set-up with a kernel on each server, and run PROGRAM to see which libcuda it loads."},
    {"plan", plan_main, OPTION_FOR_PLAN, OPERANDS_FILES, " FILE...",
     "Work out how many GPUs the jobs in ledgers, CSV files or sacct's output need."},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static void print_overview(FILE *to)
{
    fputs("Usage: yonder COMMAND [OPTION...]\n\nRuns unmodified CUDA programs on GPUs in other machines.\n\n", to);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].help);
    fputs("\n\"yonder COMMAND --help\" lists a command's options, and \"yonder --version\" gives the version.\n", to);
}

static void print_help(const struct command *command)
{
    printf("Usage: yonder %s [OPTION...]%s\n\n%s\n\n", command->name, command->operands, command->help);
    for (const struct option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (!(row->commands & command->options))
            continue;
        printf("  --%s%s%s", row->flag, row->value ? " " : "", row->value ? row->value : "");
        if (row->variable)
            printf("  [%s]", row->variable);
        if (row->fallback)
            printf("  (default %s)", row->fallback);
        printf("\n      %s\n", row->help);
    }
}

/* Reads the option at **cursor, and leaves the cursor on its last word. Flags are never abbreviated, so that a new
 * one cannot break a script. */
static int read_option(const struct command *command, char ***cursor)
{
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    for (enum option_id id = 0; id < OPTION_COUNT && word[1] == '-'; id++) {
        const struct option_row *row = &option_table[id];
        if (!(row->commands & command->options) || strlen(row->flag) != length - 2 ||
            strncmp(row->flag, word + 2, length - 2) != 0)
            continue;
        const char *value = word[length] ? word + length + 1 : row->value ? *++*cursor : "1";
        if (!value || !*value || (!word[length] && strncmp(value, "--", 2) == 0)) {
            log_error("--%s needs a value: --%s %s", row->flag, row->flag, row->value ? row->value : "");
            return -EINVAL;
        }
        option_set(id, value);
        if (id == OPTION_LOG)
            option_export(id); /* where the log looks, here and in every process that we start */
        return 0;
    }
    log_error("%s has no option \"%.80s\". See: yonder %s --help", command->name, word, command->name);
    return -EINVAL;
}

static int dispatch(const struct command *command, char **words)
{
    char **operands = words;
    int count = 0;
    bool options_over = false;
    for (; *words; words++) {
        if (options_over || (*words)[0] != '-') {
            operands[count++] = *words;
            options_over = options_over || command->operand_count <= OPERANDS_PROGRAM;
        } else if (strcmp(*words, "--") == 0) {
            options_over = true;
        } else if (is_help(*words)) {
            print_help(command);
            return EXIT_SUCCESS;
        } else if (read_option(command, &words) < 0) {
            return EXIT_USAGE;
        }
    }
    operands[count] = NULL;
    if (command->operand_count >= 0 ? count != command->operand_count
                                    : count == 0 && command->operand_count != OPERANDS_PERHAPS_PROGRAM) {
        log_error("usage: yonder %s [OPTION...]%s", command->name, command->operands);
        return EXIT_USAGE;
    }
    if (spelling_check_variables(command->options) < 0)
        return EXIT_USAGE;
    nesting_drop_absent_config();
    /* A server reads the file itself, and again when it is told to. */
    static struct config config;
    if (!(command->options & (OPTION_FOR_KEYGEN | OPTION_FOR_SERVE))) {
        if (config_load(false, &config) < 0)
            return EXIT_USAGE;
        nesting_prefer_file(&config.options);
        option_use_file(&config.options);
        option_export(OPTION_LOG);
    }
    int status = command->main(operands);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("cannot write the output: %m.");
    return EXIT_FAILURE;
}

/* Fills closed standard streams with /dev/null, so that no socket or file of ours gets their numbers and is then
 * printed to. These close on exec, so a program that is run finds the streams closed, as it would have. */
static void hold_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR | O_CLOEXEC);
}

int main(int argc, char **argv)
{
    hold_closed_streams();
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    bool wants_help = is_help(argv[1]) || strcmp(argv[1], "help") == 0;
    const char *name = wants_help ? argv[2] : argv[1];
    if (!name) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        printf("yonder " YONDER_VERSION " (protocol %d.%d)\n", PROTOCOL_LINK_VERSION, PROTOCOL_CALL_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, DEVICE_PROBE_COMMAND) == 0 && argc == 3)
        return inventory_probe_main(argv[2]);
    if (strcmp(name, STARTER_COMMAND) == 0)
        return starter_main(argv + 2);
    if (strcmp(name, SENSOR_COMMAND) == 0)
        return sensor_main(argv + 2);
    if (strcmp(name, LINK_PROBE_COMMAND) == 0)
        return link_probe_serve();
    if (strcmp(name, DOCTOR_COMMAND) == 0)
        return doctor_examine();
    if (strcmp(name, BENCH_COMMAND) == 0 && argc == 3)
        return bench_measure(strtoull(argv[2], NULL, 10));
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(name, commands[i].name) == 0)
            return dispatch(&commands[i], wants_help ? (char *[]){"--help", NULL} : argv + 2);
    log_error("there is no command \"%.80s\". See: yonder --help", name);
    return EXIT_USAGE;
}
