#include "cli/support/nesting.h"

#include "base/map.h"
#include "link/servers.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A note is a letter for its kind and a digest. The newest comes first, and the oldest are cut off at NOTES_SIZE. */
enum { VARIABLE_NOTE = 'v', SERVERS_NOTE = 's', NOTE_SIZE = 18, NOTES_SIZE = 1024 };

static const char *notes(void)
{
    return getenv(NESTING_VARIABLE) ? getenv(NESTING_VARIABLE) : "";
}

static void add_note(const char *note)
{
    char joined[NOTES_SIZE];
    snprintf(joined, sizeof joined, "%s%s", note, notes());
    setenv(NESTING_VARIABLE, joined, 1);
}

/* Returns false if the option's variable is not set. */
static bool describe_variable(enum option_id id, char note[NOTE_SIZE])
{
    const char *name = option_table[id].variable, *value = name ? getenv(name) : NULL;
    if (value)
        snprintf(note, NOTE_SIZE, "%c%016" PRIx64, VARIABLE_NOTE,
                 hash_bytes(hash_bytes(0, name, strlen(name)), value, strlen(value)));
    return value != NULL;
}

static bool is_from_outer_run(enum option_id id)
{
    char note[NOTE_SIZE];
    return describe_variable(id, note) && strstr(notes(), note);
}

void nesting_note_variable(enum option_id id)
{
    char note[NOTE_SIZE];
    if (describe_variable(id, note))
        add_note(note);
}

static void describe_servers(char note[NOTE_SIZE])
{
    char key[PATH_MAX];
    if (!option_text(OPTION_KEY) || !realpath(option_text(OPTION_KEY), key))
        *key = '\0';
    snprintf(note, NOTE_SIZE, "%c%016" PRIx64, SERVERS_NOTE, hash_bytes(servers_digest(), key, strlen(key)));
}

void nesting_note_servers(void)
{
    char note[NOTE_SIZE];
    describe_servers(note);
    add_note(note);
}

void nesting_drop_absent_config(void)
{
    if (is_from_outer_run(OPTION_CONFIG) && access(option_text(OPTION_CONFIG), F_OK) < 0)
        unsetenv(option_table[OPTION_CONFIG].variable);
}

void nesting_prefer_file(const struct option_file *file)
{
    bool is_chosen =
        option_is_stated(OPTION_CONFIG) && (option_flag(OPTION_CONFIG) || !is_from_outer_run(OPTION_CONFIG));
    for (enum option_id id = 0; id < OPTION_COUNT && is_chosen; id++)
        if (file->values[id] && is_from_outer_run(id))
            unsetenv(option_table[id].variable);
}

bool nesting_names_other_servers(void)
{
    const char *leased = strchr(notes(), SERVERS_NOTE);
    /* The default file does not count: the nodes of one job may each have their own. */
    if (!leased || !servers_are_set() || (servers_are_from_file() && !option_is_stated(OPTION_CONFIG)))
        return false;
    char note[NOTE_SIZE];
    describe_servers(note);
    return strncmp(leased, note, strlen(note)) != 0;
}
