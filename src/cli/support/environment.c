#include "cli/support/environment.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/options.h"
#include "base/parse/hostlist.h"
#include "cli/support/nesting.h"
#include "link/servers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const enum option_id inherited[] = {OPTION_CONFIG,     OPTION_SERVER,      OPTION_KEY,  OPTION_TRANSPORT,
                                           OPTION_NO_ENCRYPT, OPTION_RDMA_DEVICE, OPTION_GRACE};

static const struct search_path {
    const char *variable, *part, *fallback;
} search_paths[] = {
    {"LD_LIBRARY_PATH", LAYOUT_CLIENT_FOLDER, ""},
    {"LIBRARY_PATH", LAYOUT_CLIENT_FOLDER, ""},
    {"PATH", LAYOUT_CLIENT_FOLDER "/bin", "/usr/local/bin:/usr/bin:/bin"},
};

static int prepend(const struct search_path *path)
{
    char folder[PATH_MAX];
    layout_path(path->part, folder);
    if (strpbrk(folder, ":;$")) {
        log_error("the path \"%s\" cannot go into %s. Move Yonder to one without ':', ';' or '$'.", folder,
                  path->variable);
        return -EINVAL;
    }
    const char *rest = getenv(path->variable);
    if (!rest)
        rest = path->fallback;
    char *value;
    /* An empty entry would mean the current folder. */
    if (asprintf(&value, "%s%s%s", folder, *rest ? ":" : "", rest) < 0)
        return -ENOMEM;
    int status = setenv(path->variable, value, 1);
    free(value);
    return status;
}

/* The program may change its folder, so a relative path would not lead it to the file. */
static void make_absolute(enum option_id id, char path[PATH_MAX])
{
    const char *given = option_text(id);
    if (!given || given == path)
        return;
    if (!realpath(given, path))
        *path = '\0';
    else if (strcmp(given, path) != 0)
        option_set(id, path);
}

static void export_options(void)
{
    static char key[PATH_MAX], config[PATH_MAX];
    make_absolute(OPTION_KEY, key);
    make_absolute(OPTION_CONFIG, config);
    for (size_t i = 0; i < COUNT(inherited); i++) {
        enum option_id id = inherited[i];
        /* The file's list of servers is not exported: as YONDER_SERVERS it would beat rCUDA's variables in a nested
         * run. */
        if (id == OPTION_SERVER && option_is_from_file(id))
            continue;
        bool is_ours = option_flag(id) || option_is_from_file(id) || id == OPTION_CONFIG;
        /* A pipe, as from --config <(...), cannot be read again. */
        if (id == OPTION_CONFIG && !*config)
            continue;
        option_export(id);
        if (is_ours)
            nesting_note_variable(id);
    }
}

int environment_prepare(void)
{
    export_options();
    for (size_t i = 0; i < COUNT(search_paths); i++)
        if (prepend(&search_paths[i]) < 0)
            return -EINVAL;
    return 0;
}

/* Prints a list of several lines on one, without its comments. */
static bool print_list(FILE *to, const char *name, const char *list)
{
    const char *separator = "=";
    fputs(name, to);
    for (struct hostlist words = {.text = list}; hostlist_next(&words); separator = ",")
        fprintf(to, "%s%.*s", separator, (int)words.length, words.word);
    return fputc('\n', to) != EOF;
}

static bool print_variable(FILE *to, const char *name)
{
    const char *value = getenv(name);
    if (value && strcmp(name, option_table[OPTION_SERVER].variable) == 0 && strchr(value, '\n'))
        return print_list(to, name, value);
    if (value && strchr(value, '\n')) {
        log_error("%s has a line break in it, so it cannot be printed as one line. Remove that.", name);
        return false;
    }
    return !value || fprintf(to, "%s=%s\n", name, value) > 0;
}

int environment_print(FILE *to)
{
    bool printed = true;
    for (size_t i = 0; i < COUNT(inherited); i++)
        printed = printed && print_variable(to, option_table[inherited[i]].variable);
    for (size_t i = 0; i < COUNT(search_paths); i++)
        printed = printed && print_variable(to, search_paths[i].variable);
    printed = printed && print_variable(to, NESTING_VARIABLE);
    /* The lease is printed last, so that a reader knows by it that the list is complete. */
    return printed && print_variable(to, SERVERS_LEASE_VARIABLE) && fflush(to) == 0 ? 0 : -EIO;
}
