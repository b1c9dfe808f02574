#include "worker/journal/journal.h"

/* So that a small journal is not compacted all the time. */
enum { SLACK_BYTES = 1 << 20 };

/* One walk from the newest entry to the oldest. */
struct walk {
    const struct journal *journal;
    struct map *rebuilt; /* what the kept entries make. It outlasts the walk. */
    struct map named;    /* for each serial, how many of the kept entries so far have named it */
    struct map replaced; /* for each key, one more than that count of its family at its last entry */
    bool failed;
};

static void put(struct walk *walk, struct map *map, uint64_t key, uint64_t value)
{
    walk->failed |= !map_put(map, key, value);
}

static bool is_needed(const struct walk *walk, uint64_t serial)
{
    return journal_is_live(walk->journal, serial) || map_get(&walk->named, serial);
}

static bool matters(const struct walk *walk, const struct entry *entry)
{
    for (size_t i = 0; i < entry->made.count; i++)
        if (is_needed(walk, entry->made.each[i]))
            return true;
    for (size_t i = 0; i < entry->ended.count; i++)
        if (map_get(walk->rebuilt, entry->ended.each[i]))
            return true;
    if (!entry->owner || !is_needed(walk, entry->owner) || (entry->scope && !is_needed(walk, entry->scope)))
        return false;
    return !entry->key || map_get(&walk->replaced, entry->key) != map_get(&walk->named, entry->family) + 1;
}

static void note_made(struct walk *walk, const struct entry *entry)
{
    for (size_t i = 0; i < entry->made.count; i++)
        put(walk, walk->rebuilt, entry->made.each[i], true);
}

/* An entry with a key only writes its family, so it does not count as a reader of it. */
static void keep(struct walk *walk, const struct entry *entry)
{
    note_made(walk, entry);
    for (size_t i = 0; i < entry->named.count; i++) {
        uint64_t serial = entry->named.each[i], count = map_get(&walk->named, serial);
        if (!entry->key || serial != entry->family || !is_needed(walk, serial))
            put(walk, &walk->named, serial, count + 1);
    }
    if (entry->key)
        put(walk, &walk->replaced, entry->key, map_get(&walk->named, entry->family) + 1);
}

/* Whatever is rebuilt must also be ended again, but a walk meets an end before it knows that. So walks are repeated
 * until one finds nothing more to rebuild. */
static bool mark(const struct journal *journal)
{
    struct map rebuilt = {0};
    struct walk walk = {.journal = journal, .rebuilt = &rebuilt};
    for (size_t i = 0; i < journal->pinned; i++)
        note_made(&walk, journal_at(journal, i));
    for (size_t before = SIZE_MAX; rebuilt.count != before && !walk.failed;) {
        before = rebuilt.count;
        for (size_t i = journal_count(journal); i-- > journal->pinned;) {
            struct entry *entry = journal_at(journal, i);
            if ((entry->kept = matters(&walk, entry)))
                keep(&walk, entry);
        }
        map_fini(&walk.named);
        map_fini(&walk.replaced);
    }
    map_fini(&rebuilt);
    return !walk.failed;
}

void journal_compact(struct journal *journal)
{
    if (mark(journal)) {
        struct entry **entries = (struct entry **)journal->entries.bytes;
        size_t count = journal->pinned;
        for (size_t i = count; i < journal_count(journal); i++) {
            if (entries[i]->kept) {
                entries[count++] = entries[i];
            } else {
                journal->bytes -= entries[i]->bytes;
                journal->release(entries[i]);
            }
        }
        journal->entries.size = count * sizeof(struct entry *);
    }
    journal->compacted_bytes = journal->bytes;
}

bool journal_add(struct journal *journal, struct entry *entry)
{
    buffer_append(&journal->entries, &entry, sizeof(struct entry *));
    if (journal->entries.failed) {
        journal->release(entry);
        return false;
    }
    journal->bytes += entry->bytes;
    bool complete = true;
    for (size_t i = 0; i < entry->made.count; i++)
        complete &= map_put(&journal->live, entry->made.each[i], true);
    for (size_t i = 0; i < entry->ended.count; i++)
        map_remove(&journal->live, entry->ended.each[i]);
    if (journal->bytes > 2 * journal->compacted_bytes + SLACK_BYTES)
        journal_compact(journal);
    return complete;
}

void journal_clear(struct journal *journal)
{
    for (size_t i = 0; i < journal_count(journal); i++)
        journal->release(journal_at(journal, i));
    buffer_reset(&journal->entries, 0);
    map_fini(&journal->live);
    *journal = (struct journal){.release = journal->release};
}
