#include "client/private_unknown.h"

#include "base/log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_NOTES = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards additions to what follows */
static atomic_int note_count;
static struct note {
    uint8_t id[sizeof(CUuuid)];
    int slot;
    bool urgent;
    char text[200];
} notes[MOST_NOTES];

static void say(enum log_level level, const char *opening, const struct note *note)
{
    log_line(level,
             "%s%s, which this version of Yonder does not know. If CUDA fails, upgrade Yonder or use an older "
             "release of that library.",
             opening, note->text);
}

static void say_if_failed(int status, void *unused)
{
    (void)unused;
    for (int i = 0; status && i < note_count; i++)
        if (!notes[i].urgent)
            say(LOG_LEVEL_WARN, "before the program failed, ", &notes[i]);
}

static void describe(struct note *note, const void *caller)
{
    char id[2 * sizeof note->id + 1], slot[32] = "";
    for (size_t i = 0; i < sizeof note->id; i++)
        snprintf(id + 2 * i, 3, "%02x", note->id[i]);
    if (note->slot >= 0)
        snprintf(slot, sizeof slot, "slot %d of ", note->slot);
    Dl_info where;
    const char *library = dladdr(caller, &where) ? basename(where.dli_fname) : "the program";
    snprintf(note->text, sizeof note->text, "%.80s asked for %sthe driver's private table %s", library, slot, id);
}

static bool is_noted(const uint8_t *id, int slot)
{
    for (int i = 0; i < note_count; i++)
        if (notes[i].slot == slot && memcmp(notes[i].id, id, sizeof notes[i].id) == 0)
            return true;
    return false;
}

void private_note_unknown(const uint8_t id[sizeof(CUuuid)], int slot, const void *caller, bool urgent)
{
    if (is_noted(id, slot) || note_count == MOST_NOTES)
        return;
    /* dladdr takes the loader's lock, which a library's constructor may hold while it calls this. */
    struct note note = {.slot = slot, .urgent = urgent};
    memcpy(note.id, id, sizeof note.id);
    describe(&note, caller);
    pthread_mutex_lock(&lock);
    int index = note_count;
    bool added = index < MOST_NOTES && !is_noted(id, slot);
    if (added) {
        notes[index] = note;
        note_count++;
    }
    pthread_mutex_unlock(&lock);
    if (added)
        say(urgent ? LOG_LEVEL_WARN : LOG_LEVEL_INFO, "", &note);
    if (added && index == 0)
        on_exit(say_if_failed, NULL);
}
