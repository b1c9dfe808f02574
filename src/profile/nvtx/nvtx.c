/* libyonder-nvtx.so, which records a program's NVTX ranges and marks. Each copy of NVTX in a process loads the library
 * that NVTX_INJECTION64_PATH names, and lets it fill in tables of functions. What stays empty there does nothing. */
#include "base/map.h"
#include "profile/clock.h"
#include "profile/spool.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

enum { DEEPEST = 256, TEXT_SIZE = 1024 };

/* NVTX's nvtxEventAttributes_t. */
struct attributes {
    uint16_t version, size;
    uint32_t category, color[2], payload_type, reserved;
    uint64_t payload;
    enum { TEXT_NONE, TEXT_NARROW, TEXT_WIDE, TEXT_REGISTERED } text_type;
    const void *text;
};

/* The thread's open ranges. Each domain has its own stack, and they are kept interleaved. */
static _Thread_local struct {
    struct open_range {
        const void *domain;
        uint64_t place;
    } ranges[DEEPEST];
    unsigned depth, too_deep;
} pushed;

/* ---- Texts. The handle of a domain or of a registered string is a copy of its text, which is kept for ever. */

struct text {
    char bytes[TEXT_SIZE];
};

/* To UTF-8, whatever the program's locale. */
static struct text narrow(const wchar_t *wide)
{
    struct text text = {{0}};
    char *out = text.bytes;
    for (; wide && *wide && out + 4 < text.bytes + TEXT_SIZE; wide++) {
        uint32_t code = (uint32_t)*wide > 0x10ffff ? '?' : (uint32_t)*wide;
        int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *out++ = (char)((following ? 0xff80 >> following : 0) | code >> 6 * following);
        while (following--)
            *out++ = (char)(0x80 | (code >> 6 * following & 0x3f));
    }
    return text;
}

static const char *keep(const char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct map kept;
    size_t length;
    uint64_t name = record_name_of(text = text ? text : "", &length);
    pthread_mutex_lock(&lock);
    char *copy = (char *)map_get(&kept, name);
    if (!copy && (copy = strndup(text, length)))
        map_put(&kept, name, (uint64_t)copy);
    pthread_mutex_unlock(&lock);
    return copy;
}

static const char *keep_wide(const wchar_t *text)
{
    return keep(narrow(text).bytes);
}

static const char *register_text(const char *domain, const char *text)
{
    (void)domain;
    return keep(text);
}

static const char *register_wide(const char *domain, const wchar_t *text)
{
    (void)domain;
    return keep_wide(text);
}

static uint64_t name_of(const char *domain, const struct attributes *event)
{
    struct text converted;
    const char *text = event && event->text_type != TEXT_NONE ? event->text : NULL;
    if (text && event->text_type == TEXT_WIDE) {
        converted = narrow(event->text);
        text = converted.bytes;
    }
    text = text ? text : "";
    if (!domain)
        return spool_name(text);
    char both[2 * TEXT_SIZE];
    snprintf(both, sizeof both, "%s: %s", domain, text);
    return spool_name(both);
}

/* ---- Events */

static uint64_t add(enum record_type type, const char *domain, const struct attributes *event)
{
    struct record record = {type, sizeof record, spool_thread(), name_of(domain, event), 0, 0};
    record.start = clock_now_ns();
    return spool_add(&record);
}

static void mark(const char *domain, const struct attributes *event)
{
    add(RECORD_MARK, domain, event);
}

static uint64_t start(const char *domain, const struct attributes *event)
{
    return add(RECORD_SPAN, domain, event);
}

static void end(const char *domain, uint64_t place)
{
    (void)domain;
    spool_end_range(place, clock_now_ns());
}

static int level_in(const char *domain)
{
    int level = (int)pushed.too_deep;
    for (unsigned i = 0; i < pushed.depth; i++)
        level += pushed.ranges[i].domain == domain;
    return level;
}

static int push(const char *domain, const struct attributes *event)
{
    int level = level_in(domain);
    if (pushed.depth < DEEPEST) {
        pushed.ranges[pushed.depth++] = (struct open_range){domain, add(RECORD_RANGE, domain, event)};
    } else {
        pushed.too_deep++;
        spool_count(SPOOL_DROPPED, 1);
    }
    return level;
}

static int pop(const char *domain)
{
    if (pushed.too_deep) {
        pushed.too_deep--;
        return level_in(domain);
    }
    for (unsigned i = pushed.depth; i-- > 0;) {
        if (pushed.ranges[i].domain != domain)
            continue;
        end(domain, pushed.ranges[i].place);
        memmove(&pushed.ranges[i], &pushed.ranges[i + 1], (--pushed.depth - i) * sizeof *pushed.ranges);
        return level_in(domain);
    }
    return -1;
}

static void name_thread(uint32_t thread, const char *name)
{
    spool_add(&(struct record){RECORD_THREAD, sizeof(struct record), thread, spool_name(name ? name : ""), 0, 0});
}

/* ---- The functions with no domain. Each of the first three has a form for attributes, for text and for wide text. */

#define THREE_FORMS(result, give, name)                                                                                \
    static result name##_event(const struct attributes *event)                                                         \
    {                                                                                                                  \
        give name(NULL, event);                                                                                        \
    }                                                                                                                  \
    static result name##_narrow(const char *text)                                                                      \
    {                                                                                                                  \
        give name(NULL, &(struct attributes){.text_type = TEXT_NARROW, .text = text});                                 \
    }                                                                                                                  \
    static result name##_wide(const wchar_t *text)                                                                     \
    {                                                                                                                  \
        give name(NULL, &(struct attributes){.text_type = TEXT_WIDE, .text = text});                                   \
    }

THREE_FORMS(void, , mark)
THREE_FORMS(uint64_t, return, start)
THREE_FORMS(int, return, push)

static void end_plain(uint64_t place)
{
    end(NULL, place);
}

static int pop_plain(void)
{
    return pop(NULL);
}

/* ---- Start. The numbers are those of nvtxTypes.h. */

enum { TABLE_OF_CALLBACKS = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5, SLOTS = 16 };

struct callbacks {
    size_t size;
    int (*get_slots)(int module, void ****slots, unsigned *count);
};

static void fill(const struct callbacks *callbacks, int module, void *const functions[SLOTS])
{
    void ***slots;
    unsigned count;
    if (!callbacks->get_slots(module, &slots, &count))
        return;
    for (unsigned i = 0; i < count && i < SLOTS; i++)
        if (functions[i] && slots[i])
            *slots[i] = functions[i];
}

static bool wanted;

__attribute__((constructor)) static void nvtx_init(void)
{
    wanted = spool_init();
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id))
{
    static void *const core[SLOTS] = {
        [1] = mark_event,   [2] = mark_narrow, [3] = mark_wide,  [4] = start_event,
        [5] = start_narrow, [6] = start_wide,  [7] = end_plain,  [8] = push_event,
        [9] = push_narrow,  [10] = push_wide,  [11] = pop_plain, [14] = name_thread,
    };
    static void *const domains[SLOTS] = {
        [1] = mark,           [2] = start,          [3] = end,   [4] = push,       [5] = pop,
        [10] = register_text, [11] = register_wide, [12] = keep, [13] = keep_wide,
    };
    const struct callbacks *callbacks = wanted ? get_table(TABLE_OF_CALLBACKS) : NULL;
    if (!callbacks)
        return 0;
    fill(callbacks, MODULE_CORE, core);
    fill(callbacks, MODULE_DOMAINS, domains);
    return 1;
}
