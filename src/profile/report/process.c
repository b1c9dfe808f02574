#include "profile/report/process.h"

#include "base/text.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static bool has_times(const struct record *record)
{
    return record->type != RECORD_NAME && record->type < RECORD_THREAD;
}

bool process_read(struct process *process, const void *bytes, size_t size)
{
    const struct spool_header *header = bytes;
    if (size < sizeof *header || memcmp(header->magic, SPOOL_MAGIC, sizeof header->magic) != 0)
        return false;
    const uint8_t *begin = (const uint8_t *)(header + 1);
    uint64_t used = header->used;
    struct record_reader reader = {begin, begin + MIN(used, size - sizeof *header)};
    *process = (struct process){.header = header, .first = INT64_MAX, .last = INT64_MIN};
    for (const struct record *record; (record = record_next(&reader));) {
        if (record->type == RECORD_NAME && !map_put(&process->texts, record->name, (uint64_t)record_text(record))) {
            process_fini(process);
            return false;
        }
        if (has_times(record)) {
            process->first = MIN(process->first, record->start);
            process->last = MAX(process->last, MAX(record->start, record->end));
        }
    }
    process->records = (struct record_reader){begin, reader.at};
    return true;
}

void process_fini(struct process *process)
{
    for (size_t i = 0; i < process->shown.capacity; i++)
        free((char *)process->shown.slots[i].value);
    map_fini(&process->shown);
    map_fini(&process->texts);
}

/* Returns null if it cannot. The C++ library is loaded on demand, since the program needs only libc. */
static char *demangle(const char *name)
{
    static char *(*demangler)(const char *name, char *buffer, size_t *size, int *status);
    static bool tried;
    if (strncmp(name, "_Z", 2) != 0)
        return NULL;
    if (!tried) {
        void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
        demangler = library ? dlsym(library, "__cxa_demangle") : NULL;
        tried = true;
    }
    return demangler ? demangler(name, NULL, NULL, &(int){0}) : NULL;
}

static const char *memory_name(unsigned kind)
{
    static const char *const names[] = {"memory", "pageable", "pinned", "device", "array", "managed"};
    return names[kind <= MEMORY_MANAGED ? kind : MEMORY_UNKNOWN];
}

static char *describe(const struct process *process, const struct record *record)
{
    const struct work_tag *tag = &((const struct work_record *)record)->tag;
    const char *text = record->name ? (const char *)map_get(&process->texts, record->name) : NULL;
    char *result;
    switch (record->type) {
    case RECORD_COPY:
        if (!tag->from)
            return strdup("copy");
        return asprintf(&result, "copy %s to %s", memory_name(tag->from), memory_name(tag->to)) < 0 ? NULL : result;
    case RECORD_MEMSET:
        return strdup("memset");
    case RECORD_GRAPH:
        return strdup("graph");
    case RECORD_HELD:
        return strdup(((const struct work_record *)record)->value == RECORD_HELD_BY_SWAP ? "swapped out"
                                                                                         : "held for other leases");
    case RECORD_TRIP:
        return strdup("round trip");
    case RECORD_CALL: /* as programs write it, with no _v2 or _ptsz */
        return text ? strndup(text, strcspn(text, "_")) : NULL;
    case RECORD_KERNEL:
        if (text && (result = demangle(text)))
            return result;
        break;
    default:
        break;
    }
    return text ? strdup(text) : NULL;
}

const char *process_text(struct process *process, const struct record *record)
{
    const struct work_tag *tag = &((const struct work_record *)record)->tag;
    uint64_t ends = record->type == RECORD_COPY ? tag->from << 8 | tag->to : 0;
    uint64_t key = hash_mix(record->name, ends << 16 | record->type) | 1;
    char *shown = (char *)map_get(&process->shown, key);
    if (shown)
        return shown;
    char *raw = describe(process, record);
    shown = raw ? malloc(strlen(raw) + 1) : NULL;
    if (shown)
        text_clean(shown, strlen(raw) + 1, raw);
    free(raw);
    if (shown && map_put(&process->shown, key, (uint64_t)shown))
        return shown;
    free(shown);
    return "?";
}
