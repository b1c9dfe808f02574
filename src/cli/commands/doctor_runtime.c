/* The part of `yonder doctor` that starts each CUDA runtime which the user's programs are likely to load. A new release
 * may need a private function of the driver that this version of Yonder lacks. */
#include "cli/commands/doctor.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INSUFFICIENT_DRIVER = 35 }; /* cudaErrorInsufficientDriver */

/* Where toolkits, pip and conda put it, below the folder that a variable names. */
static const struct {
    const char *variable, *pattern;
} places[] = {
    {"VIRTUAL_ENV", "lib/python*/site-packages/nvidia/*/lib"},
    {"CONDA_PREFIX", "lib/python*/site-packages/nvidia/*/lib"},
    {"CONDA_PREFIX", "lib"},
    {"HOME", ".local/lib/python*/site-packages/nvidia/*/lib"},
    {"CUDA_HOME", "lib64"},
};

static void search(const char *root, int root_length, const char *pattern, glob_t *found)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/%s/libcudart.so.{11.0,1[2-9]}", root_length, root, pattern);
    glob(path, GLOB_BRACE | (found->gl_pathc ? GLOB_APPEND : 0), NULL, found);
}

/* Returns the runtime's error, and in `said` the first line that the client logged meanwhile. */
static int start(int (*free_memory)(void *), char *said, int capacity)
{
    FILE *log = tmpfile();
    int kept = log ? dup(STDERR_FILENO) : -1;
    if (kept >= 0)
        dup2(fileno(log), STDERR_FILENO);
    int error = free_memory(NULL);
    if (kept >= 0) {
        dup2(kept, STDERR_FILENO);
        close(kept);
        rewind(log);
        if (fgets(said, capacity, log))
            said[strcspn(said, "\n")] = '\0';
    }
    if (log)
        fclose(log);
    return error;
}

static bool check_runtime(const char *path)
{
    /* One that is loaded already was found under another name. */
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD) ? NULL : dlopen(path, RTLD_NOW);
    int (*get_version)(int *) = library ? dlsym(library, "cudaRuntimeGetVersion") : NULL;
    int (*free_memory)(void *) = library ? dlsym(library, "cudaFree") : NULL;
    if (!get_version || !free_memory)
        return true;
    char said[512] = "";
    int error = start(free_memory, said, sizeof said), version = 0;
    if (error == INSUFFICIENT_DRIVER)
        return doctor_say(FINDING_WARNING, "runtime", "%s needs a newer driver than the server's.", path);
    if (error) {
        const char *cause = strncmp(said, "yonder: ", strlen("yonder: ")) == 0 ? said + strlen("yonder: ") : said;
        return doctor_say(FINDING_FAILED, "runtime", "%s does not start (error %d): %s", path, error,
                          *cause ? cause : "run with YONDER_LOG=trace to see which call fails.");
    }
    get_version(&version);
    return doctor_say(FINDING_OK, "runtime", "CUDA %d.%d starts (%s)", version / 1000, version % 1000 / 10, path);
}

bool doctor_check_runtimes(void)
{
    glob_t found = {0};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *root = getenv(places[i].variable);
        if (root && *root)
            search(root, PATH_MAX / 2, places[i].pattern, &found);
    }
    for (const char *rest = getenv("LD_LIBRARY_PATH"); rest && *rest; rest += *rest == ':') {
        int length = (int)strcspn(rest, ":");
        if (length)
            search(rest, length, ".", &found);
        rest += length;
    }
    bool sound = true;
    for (size_t i = 0; i < found.gl_pathc; i++)
        sound &= check_runtime(found.gl_pathv[i]);
    globfree(&found);
    return sound;
}
