/* Which libcuda a program loads. Search paths do not tell: a program may have an RPATH, change its environment or open
 * the library by its path. So it is run, and the dynamic loader says what it loaded. */
#include "base/layout.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/commands/doctor.h"
#include "cli/support/program.h"
#include "cli/support/scratch.h"

#include <glob.h>
#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

bool doctor_judge_library(const char *who, const char *path)
{
    char folder[PATH_MAX], ours[PATH_MAX], loaded[PATH_MAX];
    layout_path(LAYOUT_CLIENT_FOLDER, folder);
    if (realpath(folder, ours) && realpath(path, loaded) && strcmp(dirname(loaded), ours) == 0)
        return doctor_say(FINDING_OK, "libcuda", "%s loads Yonder's, %s", who, path);
    const char *preload = getenv("LD_PRELOAD");
    const char *advice =
        preload && strstr(preload, "libcuda.so")
            ? "Take it out of LD_PRELOAD."
            : "Look for an RPATH (readelf -d), a script that sets LD_LIBRARY_PATH, or that path in the "
              "program's settings.";
    return doctor_say(FINDING_FAILED, "libcuda", "%s loads %s, and not Yonder's in %s. %s", who, path, folder, advice);
}

/* Adds the paths to the keys of `found`. */
static void find_libraries(const char *trace_path, json_t *found)
{
    static const char mark[] = "calling init: ";
    FILE *trace = fopen(trace_path, "re");
    for (char line[PATH_MAX + 64]; trace && fgets(line, sizeof line, trace);) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, mark), *name = strrchr(line, '/');
        if (path && name && strncmp(name, "/libcuda.so", strlen("/libcuda.so")) == 0)
            json_object_set_new_nocheck(found, path + strlen(mark), json_true());
    }
    if (trace)
        fclose(trace);
}

/* Returns a wait status. The variables are for the program alone: a private server's workers load another libcuda. */
static int run_traced(char **argv, const char *folder)
{
    size_t count = 0;
    while (argv[count])
        count++;
    pid_t child = fork();
    if (child == 0) {
        program_release_signals();
        char output[PATH_MAX + 32], **command = calloc(count + 4, sizeof *command);
        snprintf(output, sizeof output, "LD_DEBUG_OUTPUT=%s/loader", folder);
        if (!command)
            _exit(EXIT_RUN_FAILED);
        memcpy(command, (char *[]){"env", "LD_DEBUG=files", output}, 3 * sizeof *command);
        memcpy(command + 3, argv, count * sizeof *command);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        _exit(run_main(command));
    }
    return child > 0 ? program_wait(child) : W_EXITCODE(EXIT_RUN_FAILED, 0);
}

bool doctor_trace_program(char **argv)
{
    char folder[PATH_MAX], pattern[PATH_MAX + 16];
    program_hold_signals();
    if (scratch_create(folder) < 0)
        return false;
    int status = run_traced(argv, folder);
    json_t *found = json_object();
    glob_t traces;
    snprintf(pattern, sizeof pattern, "%s/loader.*", folder);
    if (glob(pattern, 0, NULL, &traces) == 0)
        for (size_t i = 0; i < traces.gl_pathc; i++)
            find_libraries(traces.gl_pathv[i], found);
    globfree(&traces);
    scratch_remove(folder);

    bool sound = true;
    for (void *at = json_object_iter(found); at; at = json_object_iter_next(found, at))
        sound &= doctor_judge_library(*argv, json_object_iter_key(at));
    if (json_object_size(found) == 0)
        sound = doctor_say(FINDING_FAILED, "libcuda",
                           "%s was not seen to load libcuda. Give a command that starts CUDA. One that clears its "
                           "environment, or is setuid, cannot use Yonder's.",
                           *argv);
    json_decref(found);
    if (status)
        return doctor_say(FINDING_FAILED, "program", "%s ended with %s %d. See its output above.", *argv,
                          WIFEXITED(status) ? "status" : "signal",
                          WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return doctor_say(FINDING_OK, "program", "%s ended with status 0", *argv) && sound;
}
