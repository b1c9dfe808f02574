#include "cli/support/stats.h"

#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STATS_VERSION = 1 };

static bool is_listed(const char *list, const char *word)
{
    for (size_t length = strlen(word);; list++) {
        size_t listed = strcspn(list, ",");
        if (listed == length && memcmp(list, word, length) == 0)
            return true;
        list += listed;
        if (!*list)
            return false;
    }
}

/* Recurses as deep as the objects nest, which Jansson limits. */
static void add(json_t *sum, json_t *report) // NOLINT(misc-no-recursion)
{
    const char *name;
    json_t *value;
    json_object_foreach(report, name, value)
    {
        json_t *total = json_object_get(sum, name);
        if (!total)
            json_object_set(sum, name, value);
        else if (json_is_integer(total) && json_is_integer(value))
            json_integer_set(total, json_integer_value(total) + json_integer_value(value));
        else if (json_is_object(total) && json_is_object(value))
            add(total, value);
        else if (json_is_string(total) && json_is_string(value) &&
                 !is_listed(json_string_value(total), json_string_value(value)))
            json_object_set_new(sum, name, json_sprintf("%s,%s", json_string_value(total), json_string_value(value)));
    }
}

json_t *stats_sum(const char *folder)
{
    json_t *sum = json_pack("{s:i, s:i, s:i, s:i, s:i, s:i, s:{}}", "version", STATS_VERSION, "processes", 0, "calls",
                            0, "round_trips", 0, "bytes_sent", 0, "bytes_received", 0, "waited");
    DIR *files = sum ? opendir(folder) : NULL;
    if (!files)
        return sum;
    for (const struct dirent *entry; (entry = readdir(files));) {
        if (fnmatch("*.json", entry->d_name, 0) != 0)
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        json_t *report = json_load_file(path, 0, NULL);
        if (json_is_object(report)) {
            json_object_del(report, "version");
            json_object_set_new(report, "processes", json_integer(1));
            add(sum, report);
        } else {
            log_warn("the statistics leave out a process that did not finish writing \"%s\".", entry->d_name);
        }
        json_decref(report);
    }
    closedir(files);
    return sum;
}

static bool holds_stats(FILE *file)
{
    /* The counts take some kilobytes, so a large file of other JSON need not be parsed to its end. */
    enum { LARGEST = 1 << 20 };
    char *text = malloc(LARGEST);
    json_t *json = text ? json_loadb(text, fread(text, 1, LARGEST, file), 0, NULL) : NULL;
    bool found =
        json_object_get(json, "version") && json_object_get(json, "processes") && json_object_get(json, "round_trips");
    json_decref(json);
    free(text);
    return found;
}

static const struct output_kind stats_file = {"--stats", "a file of statistics from yonder run", holds_stats};

int stats_open_file(struct output *file, const char *path)
{
    return output_open(file, &stats_file, path);
}

int stats_write_file(struct output *file, const json_t *sum)
{
    char *text = json_dumps(sum, JSON_INDENT(2) | JSON_SORT_KEYS);
    if (!text) {
        log_error("there is no memory left to write the statistics.");
        return -ENOMEM;
    }
    size_t length = strlen(text);
    text[length] = '\n';
    int status = output_finish(file, text, length + 1);
    free(text);
    return status;
}
