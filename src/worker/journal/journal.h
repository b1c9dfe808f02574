/* The list of calls that rebuilds a worker's state, and the rule that keeps it short. It knows nothing of CUDA.
 *
 * Everything that a call can make has a *serial*, a number that is never used again. A serial is *live* from the entry
 * that makes it to the one that ends it. Compaction removes the entries that the live state does not depend on, much as
 * a compiler removes dead stores. So a destroyed graph stays for as long as something that was instantiated from it,
 * and a setting stays until it is set again with no reader in between. The caller locks. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

struct serials {
    const uint64_t *each;
    size_t count;
};

struct entry {
    struct serials made, ended;
    struct serials named; /* whose state it reads */
    uint64_t owner;       /* whose state it changes, or 0 */
    uint64_t scope;       /* if not 0, its change ends with this too */
    /* If `key` is not 0, a later entry with that key replaces this one, unless `family` is named in between. A family
     * is the owner together with all that share its state, such as a library and its kernels. */
    uint64_t key, family;
    size_t bytes;
    bool kept; /* the compaction's */
};

/* The owner of what lasts as long as the worker. */
enum { SERIAL_OF_WORKER = 1 };

struct journal {
    void (*release)(struct entry *entry);
    struct buffer entries;
    struct map live;
    size_t bytes, compacted_bytes;
    /* The first `pinned` entries have been replayed elsewhere. They stay, and so does the end of all that they made. */
    size_t pinned;
};

static inline size_t journal_count(const struct journal *journal)
{
    return journal->entries.size / sizeof(struct entry *);
}

static inline struct entry *journal_at(const struct journal *journal, size_t index)
{
    return ((struct entry **)journal->entries.bytes)[index];
}

static inline bool journal_is_live(const struct journal *journal, uint64_t serial)
{
    return serial == SERIAL_OF_WORKER || map_get(&journal->live, serial);
}

/* Takes over the entry, and compacts whenever the journal has doubled. After a failure, for lack of memory, the journal
 * is no longer complete. */
bool journal_add(struct journal *journal, struct entry *entry);

/* If memory is short, it removes nothing. */
void journal_compact(struct journal *journal);

void journal_clear(struct journal *journal);
