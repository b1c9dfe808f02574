#include "cli/support/config.h"

#include "base/log.h"
#include "base/parse/duration.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <ini.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPACE " \t\r\n"
#define SYSTEM_FILE "/etc/yonder/yonder.conf"
#define TENANT_SETTINGS                                                                                                \
    "key|gpus|memory|default-memory|pinned-memory|share|weight|priority|exclusive|max-time|idle-timeout|admin"

enum { MOST_BYTES = 1 << 20, MOST_LINE = 128 << 10, NAME_SIZE = 80, MOST_WEIGHT = 10000 };

enum section { SECTION_NONE, SECTION_CLIENT, SECTION_SERVER, SECTION_TENANT };

struct reader {
    struct config *config;
    const char *path;
    bool serving, tenants_only;
    FILE *file;
    unsigned line;
    bool failed; /* and the error has been logged */
    enum section section;
    unsigned section_line;
    struct tenant *tenant; /* of this section, if the tenants are read */
    bool tenant_has_key;
    char tenant_settings[sizeof TENANT_SETTINGS]; /* those that have been set, as "a|b|" */
};

bool config_user_path(const char *variable, const char *fallback, const char *name, char *path, size_t capacity)
{
    const char *base = getenv(variable);
    if (base && base[0] == '/')
        return (size_t)snprintf(path, capacity, "%s/yonder/%s", base, name) < capacity;
    base = getenv("HOME");
    return base && *base && (size_t)snprintf(path, capacity, "%s/%s/yonder/%s", base, fallback, name) < capacity;
}

__attribute__((format(printf, 2, 3))) static bool fail(struct reader *reader, const char *format, ...)
{
    char text[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!reader->failed)
        log_error("%s:%u: %s", reader->path, reader->line, text);
    reader->failed = true;
    return false;
}

/* `words` is of the form "a|b|c". */
static bool is_one_of(const char *words, const char *text)
{
    for (size_t length; *words; words += length + (words[length] == '|')) {
        length = strcspn(words, "|");
        if (strlen(text) == length && strncasecmp(words, text, length) == 0)
            return true;
    }
    return false;
}

/* Copies the text without the space and the quotes around it. Returns null if memory is short. */
static char *bare(const char *text, size_t length)
{
    for (; length > 0 && strchr(SPACE, *text); length--)
        text++;
    while (length > 0 && strchr(SPACE, text[length - 1]))
        length--;
    bool quoted = length >= 2 && strchr("\"'", *text) && text[length - 1] == *text;
    return strndup(text + quoted, length - 2 * quoted);
}

/* A relative path starts at the file's own folder, and "~/" at the home folder. */
static char *locate(const struct reader *reader, const char *path)
{
    const char *base = reader->path;
    int length = path[0] == '/' || !strchr(base, '/') ? 0 : (int)(strrchr(base, '/') - base + 1);
    if (strncmp(path, "~/", 2) == 0 && getenv("HOME")) {
        base = getenv("HOME");
        length = (int)strlen(base);
        path++;
    }
    char *located;
    return asprintf(&located, "%.*s%s", length, base, path) < 0 ? NULL : located;
}

static void end_section(struct reader *reader)
{
    const struct tenant *tenant = reader->tenant;
    unsigned line = reader->line;
    reader->line = reader->section_line;
    if (tenant && !reader->tenant_has_key)
        fail(reader, "tenant \"%s\" has no key. Add \"key = FILE\".", tenant->name);
    if (tenant && tenant->memory && tenant->default_memory > tenant->memory)
        fail(reader, "tenant \"%s\" has more default-memory than memory. Lower it.", tenant->name);
    reader->line = line;
    reader->tenant = NULL;
}

static bool begin_tenant(struct reader *reader, const char *name)
{
    reader->section = SECTION_TENANT;
    if (!name || !key_tenant_is_valid(name))
        return fail(reader, "write [tenant NAME], with up to 63 letters, digits, '-', '_' and '.'.");
    if (!reader->serving)
        return true;
    if (tenants_find(&reader->config->tenants, name))
        return fail(reader, "tenant \"%s\" has a section already. Join the two.", name);
    reader->tenant = tenants_add(&reader->config->tenants, name);
    reader->tenant_has_key = false;
    *reader->tenant_settings = '\0';
    return reader->tenant || fail(reader, "%m.");
}

static void begin_section(struct reader *reader, const char *line)
{
    end_section(reader);
    reader->section_line = reader->line;
    size_t length = strcspn(++line, "]");
    const char *rest = line[length] ? line + length + 1 : "?";
    rest += strspn(rest, SPACE);
    char *title = !*rest || strchr(";#", *rest) ? bare(line, length) : NULL;
    size_t word = title ? strcspn(title, SPACE ":.") : 0;
    if (reader->tenants_only && title && is_one_of("client|server", title)) {
        fail(reader, "a file in the tenants-dir may have only [tenant NAME] sections. Move this to the configuration.");
    } else if (title && strcasecmp(title, "client") == 0) {
        reader->section = SECTION_CLIENT;
    } else if (title && strcasecmp(title, "server") == 0) {
        reader->section = SECTION_SERVER;
    } else if (word == strlen("tenant") && strncasecmp(title, "tenant", word) == 0) {
        char *name = title[word] ? bare(title + word + 1, strlen(title + word + 1)) : NULL;
        begin_tenant(reader, name);
        free(name);
    } else {
        fail(reader, "there is no such section. Use [client], [server] or [tenant NAME].");
    }
    free(title);
}

/* Text that is pasted from a web page often has no-break spaces in place of spaces. */
static void replace_no_break_spaces(char *line)
{
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));) {
        *at++ = ' ';
        memmove(at, at + 1, strlen(at));
    }
}

/* inih tells its handler neither the line nor of a section with nothing in it, so both are noted here. */
static char *read_line(char *line, int capacity, void *context)
{
    struct reader *reader = context;
    if (reader->failed || !fgets(line, capacity, reader->file))
        return NULL;
    reader->line++;
    replace_no_break_spaces(line);
    const char *start = line + (reader->line == 1 && strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    start += strspn(start, SPACE);
    const char *carriage = strchr(start, '\r');
    if (!strchr(line, '\n') && !feof(reader->file))
        fail(reader, "the line is not UTF-8 text, or has over %d bytes. Save the file as UTF-8.", MOST_LINE);
    else if (carriage && carriage[strspn(carriage, SPACE)])
        fail(reader, "the lines end in CR alone. Save the file with LF or CRLF.");
    else if (*start == '[')
        begin_section(reader, start);
    return reader->failed ? NULL : line;
}

static bool add_key(struct reader *reader, const char *value)
{
    char *path = locate(reader, value);
    struct key key;
    bool loaded = path && key_load(path, &key) == 0;
    free(path);
    if (!loaded)
        return fail(reader, "the key of tenant \"%s\" cannot be used.", reader->tenant->name);
    if (strcmp(key.tenant, reader->tenant->name) != 0)
        return fail(reader, "this is a key of tenant \"%s\". Make one with: yonder keygen --tenant %s FILE", key.tenant,
                    reader->tenant->name);
    reader->tenant_has_key = tenants_add_key(&reader->config->tenants, &key);
    explicit_bzero(&key, sizeof key);
    return reader->tenant_has_key || fail(reader, "%m.");
}

/* Returns null, or advice on what is wrong with the value. */
static const char *parse_tenant_setting(struct tenant *tenant, const char *name, const char *value)
{
    if (strcmp(name, "priority") == 0)
        return priority_parse(value, &tenant->priority) ? NULL : "low, normal or high";
    uint64_t *size = strcmp(name, "memory") == 0           ? &tenant->memory
                     : strcmp(name, "default-memory") == 0 ? &tenant->default_memory
                     : strcmp(name, "pinned-memory") == 0  ? &tenant->pinned_memory
                                                           : NULL;
    double *time = strcmp(name, "max-time") == 0       ? &tenant->max_time
                   : strcmp(name, "idle-timeout") == 0 ? &tenant->idle_timeout
                                                       : NULL;
    if (size)
        return option_parse_size(value, size) && *size >= 1 << 20 ? NULL : "a size of 1M or more, such as 8G";
    if (time)
        return is_one_of("off|none|unlimited", value) || duration_parse(value, time) ? NULL : DURATION_ADVICE;
    if (strcmp(name, "gpus") == 0)
        return option_parse_number(value, 1, UINT16_MAX, &tenant->gpus) ? NULL : "a whole number from 1";
    if (strcmp(name, "weight") == 0)
        return option_parse_number(value, 1, MOST_WEIGHT, &tenant->weight) ? NULL : "a whole number from 1 to 10000";
    if (strcmp(name, "share") == 0)
        return option_parse_percent(value, &tenant->share) ? NULL : "a whole number from 1 to 100";
    return option_parse_switch(value, strcmp(name, "admin") == 0 ? &tenant->admin : &tenant->exclusive) ? NULL
                                                                                                        : "yes or no";
}

/* `name` is one of TENANT_SETTINGS. */
static bool set_for_tenant(struct reader *reader, const char *name, const char *value)
{
    if (is_one_of(reader->tenant_settings, name))
        return fail(reader, "%s is set twice. Keep one.", name);
    text_append(reader->tenant_settings, sizeof reader->tenant_settings, "%s|", name);
    const char *advice = parse_tenant_setting(reader->tenant, name, value);
    return !advice || fail(reader, "%s is \"%.80s\". Use %s.", name, value, advice);
}

/* Returns OPTION_COUNT if [client] or [server], whichever `section` is, has no such setting. */
static enum option_id find_option(enum section section, const char *name)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_row *row = &option_table[id];
        if (strcmp(row->flag, strcmp(name, "servers") == 0 ? "server" : name) == 0 && id != OPTION_CONFIG &&
            row->variable && row->commands & (section == SECTION_SERVER ? OPTION_FOR_SERVE : OPTION_FOR_RUN))
            return id;
    }
    return OPTION_COUNT;
}

static bool has_setting(enum section section, const char *name)
{
    return section == SECTION_TENANT ? is_one_of(TENANT_SETTINGS, name) : find_option(section, name) != OPTION_COUNT;
}

/* Both sides check the names of all sections, since a setting in the wrong one would otherwise be ignored. A server
 * only warns of [client], so that a slip there cannot keep it from starting. */
static bool check_name(struct reader *reader, const char *name)
{
    static const char *const titles[] = {
        [SECTION_CLIENT] = "[client]", [SECTION_SERVER] = "[server]", [SECTION_TENANT] = "[tenant NAME]"};
    if (has_setting(reader->section, name))
        return true;
    char advice[200];
    if (reader->section == SECTION_TENANT)
        snprintf(advice, sizeof advice, "It takes %s", TENANT_SETTINGS);
    else
        snprintf(advice, sizeof advice, "It takes the options of \"yonder %s --help\" that have a variable",
                 reader->section == SECTION_SERVER ? "serve" : "run");
    for (enum section other = SECTION_CLIENT; other <= SECTION_TENANT; other++)
        if (has_setting(other, name))
            snprintf(advice, sizeof advice, "Move it under %s", titles[other]);
    if (!reader->serving || reader->section != SECTION_CLIENT)
        return fail(reader, "%s has no \"%s\". %s.", titles[reader->section], name, advice);
    log_warn("%s:%u: [client] has no \"%s\". %s.", reader->path, reader->line, name, advice);
    return true;
}

static bool set_option(struct reader *reader, const char *name, const char *value)
{
    enum option_id id = find_option(reader->section, name);
    struct option_file *options = &reader->config->options;
    char *earlier = options->values[id], *text = NULL;
    if (earlier && id != OPTION_SERVER)
        return fail(reader, "%s is set twice; the first is on line %u. Keep one.", name, options->lines[id]);
    /* The level is checked here, since the log gets it through the environment and could not name the file and line of
     * a wrong one. */
    if (id == OPTION_LOG && !is_one_of(option_table[id].value, value))
        return fail(reader, "log is \"%.80s\". Use one of %s.", value, option_table[id].value);
    const char *form = option_table[id].value ? option_table[id].value : "";
    if (strcmp(form, "FILE") == 0 || strcmp(form, "FOLDER") == 0)
        text = locate(reader, value);
    else if (asprintf(&text, "%s%s%.*s", earlier ? earlier : "", earlier ? "," : "",
                      (int)strcspn(value, id == OPTION_SERVER ? "#" : ""), value) < 0)
        text = NULL;
    if (!text)
        return fail(reader, "%m.");
    free(earlier);
    options->values[id] = text;
    options->lines[id] = reader->line;
    return true;
}

static int on_setting(void *context, const char *section, const char *written_name, const char *written_value)
{
    (void)section;
    struct reader *reader = context;
    if (reader->section == SECTION_NONE)
        return fail(reader, "this belongs in a section. Put [client], [server] or [tenant NAME] above it.");
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s", written_name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '_' || *letter == ' ' ? '-' : tolower((unsigned char)*letter));
    if (!check_name(reader, name) || reader->serving == (reader->section == SECTION_CLIENT))
        return !reader->failed;
    char *value = bare(written_value, strlen(written_value));
    if (!value || !*value)
        fail(reader, "%s has no value. Give one, or remove the line.", name);
    else if (!reader->tenant)
        set_option(reader, name, value);
    else if (strcmp(name, "key") == 0)
        add_key(reader, value);
    else
        set_for_tenant(reader, name, value);
    free(value);
    return !reader->failed;
}

static int parse(struct reader *reader)
{
    struct stat about;
    if (fstat(fileno(reader->file), &about) < 0 || S_ISDIR(about.st_mode) || about.st_size > MOST_BYTES) {
        log_error("\"%s\" is not a configuration, which is a text file of at most 1 MiB.", reader->path);
        return -EINVAL;
    }
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = ";#";
    ini_stop_on_first_error = true;
    ini_max_line = MOST_LINE;
    if (ini_parse_stream(read_line, reader, on_setting, reader) != 0)
        fail(reader, "this is not a setting. Write NAME = VALUE, or start a comment with #.");
    end_section(reader);
    return reader->failed ? -EINVAL : 0;
}

/* A link to nowhere counts, so that it is reported and not passed over. */
static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

int config_load(bool serving, struct config *out)
{
    *out = (struct config){0};
    char own[PATH_MAX];
    const char *path = option_text(OPTION_CONFIG);
    if (!path && config_user_path("XDG_CONFIG_HOME", ".config", "yonder.conf", own, sizeof own) && exists(own))
        path = own;
    if (!path && exists(SYSTEM_FILE))
        path = SYSTEM_FILE;
    if (!path)
        return 0;
    out->options.path = out->path = strdup(path);
    struct reader reader = {
        .config = out, .path = out->path, .serving = serving, .file = out->path ? fopen(path, "re") : NULL};
    if (!reader.file)
        log_error("cannot read the configuration \"%s\": %m. Check the path, or name another with --config.", path);
    int status = reader.file ? parse(&reader) : -EIO;
    if (reader.file)
        fclose(reader.file);
    if (status < 0)
        config_fini(out);
    return status;
}

static int is_tenant_file(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static int load_tenant_file(struct config *config, const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct reader reader = {
        .config = config, .path = path, .serving = true, .tenants_only = true, .file = fopen(path, "re")};
    if (!reader.file) {
        log_error("cannot read \"%s\": %m. Let the server's user read it, or remove it.", path);
        return -EIO;
    }
    int status = parse(&reader);
    fclose(reader.file);
    return status;
}

int config_load_tenants(struct config *config, const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_tenant_file, alphasort), status = 0;
    if (count < 0) {
        log_error("cannot read the tenants-dir \"%s\": %m. Check the path.", folder);
        return -EIO;
    }
    for (int i = 0; i < count; free(entries[i++]))
        if (status == 0)
            status = load_tenant_file(config, folder, entries[i]->d_name);
    free(entries);
    return status;
}

void config_fini(struct config *config)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        free(config->options.values[id]);
    tenants_fini(&config->tenants);
    free(config->path);
    *config = (struct config){0};
}

static int on_any_setting(void *context, const char *section, const char *name, const char *value)
{
    (void)section, (void)value;
    *(bool *)context |= is_one_of("server|servers", name);
    return true;
}

static bool names_servers(const char *path)
{
    struct stat about;
    bool found = false;
    if (stat(path, &about) == 0 && S_ISREG(about.st_mode) && about.st_size <= MOST_BYTES)
        ini_parse(path, on_any_setting, &found);
    return found;
}

bool config_find_unread_servers(char path[PATH_MAX])
{
    static const char *const at_home[] = {".config/yonder/*", ".config/yonder.*", ".yonder/*.conf",
                                          ".yonder.conf",     ".yonderrc",        "yonder.conf"};
    static const char *const elsewhere[] = {SYSTEM_FILE, "/etc/yonder.conf", "yonder.conf"};
    glob_t found = {0};
    if (config_user_path("XDG_CONFIG_HOME", ".config", "*", path, PATH_MAX))
        glob(path, 0, NULL, &found);
    for (size_t i = 0; i < sizeof at_home / sizeof *at_home && getenv("HOME"); i++) {
        snprintf(path, PATH_MAX, "%s/%s", getenv("HOME"), at_home[i]);
        glob(path, GLOB_APPEND, NULL, &found);
    }
    for (size_t i = 0; i < sizeof elsewhere / sizeof *elsewhere; i++)
        glob(elsewhere[i], GLOB_APPEND, NULL, &found);
    *path = '\0';
    for (size_t i = 0; i < found.gl_pathc && !*path; i++)
        if (names_servers(found.gl_pathv[i]))
            snprintf(path, PATH_MAX, "%s", found.gl_pathv[i]);
    globfree(&found);
    return *path;
}
