#include "mirror/flags.h"

/* The words are read while the other side of this machine writes them. */
#define UNCHECKED __attribute__((no_sanitize("thread")))

static uint64_t *word_at(const struct flags *flags, size_t word)
{
    return (uint64_t *)(flags->address + word / FLAGS_PAGE_WORDS * FLAGS_PAGE_SIZE) + word % FLAGS_PAGE_WORDS;
}

UNCHECKED static uint64_t load(const struct flags *flags, size_t word)
{
    return __atomic_load_n(word_at(flags, word), __ATOMIC_ACQUIRE);
}

UNCHECKED static bool is_unchanged(const struct flags *flags)
{
    uint64_t difference = 0;
    for (size_t first = 0; first < FLAGS_WORDS; first += FLAGS_PAGE_WORDS) {
        const volatile uint64_t *page = word_at(flags, first);
        for (size_t i = 0; i < FLAGS_PAGE_WORDS; i++)
            difference |= page[i] ^ flags->twin[first + i];
    }
    return !difference;
}

/* Returns 1 if it has written a change, and otherwise 0. */
static size_t compare(struct flags *flags, size_t word, uint64_t value, struct flag_change *change)
{
    uint64_t difference = value ^ flags->twin[word];
    if (!difference)
        return 0;
    flags->twin[word] = value;
    *change =
        (struct flag_change){word, ((uint32_t)difference ? FLAG_LOW : 0) | (difference >> 32 ? FLAG_HIGH : 0), value};
    return 1;
}

size_t flags_scan(struct flags *flags, struct flag_change changes[FLAGS_WORDS])
{
    if (!flags->address || is_unchanged(flags))
        return 0;
    uint64_t counters[FLAGS_PAGES];
    size_t count = 0;
    for (size_t page = 0; page < FLAGS_PAGES; page++)
        counters[page] = load(flags, page * FLAGS_PAGE_WORDS);
    for (size_t word = 0; word < FLAGS_WORDS; word++)
        if (word % FLAGS_PAGE_WORDS)
            count += compare(flags, word, load(flags, word), changes + count);
    for (size_t page = 0; page < FLAGS_PAGES; page++)
        count += compare(flags, page * FLAGS_PAGE_WORDS, counters[page], changes + count);
    return count;
}

/* Some releases keep two numbers in a word, and each side may be writing one of them. */
UNCHECKED static void store(uint64_t *word, const struct flag_change *change)
{
    unsigned half = change->halves == FLAG_HIGH;
    if (change->halves == FLAG_BOTH)
        __atomic_store_n(word, change->value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint32_t *)word + half, change->value >> 32 * half, __ATOMIC_RELEASE);
}

bool flags_apply(struct flags *flags, const struct flag_change *changes, size_t size)
{
    if (size % sizeof *changes)
        return false;
    for (const struct flag_change *change = changes; change < changes + size / sizeof *changes; change++) {
        if (change->word >= FLAGS_WORDS || !change->halves || change->halves > FLAG_BOTH)
            return false;
        if (!flags->address)
            continue;
        uint64_t mask = (change->halves & FLAG_LOW ? UINT32_MAX : 0) |
                        (change->halves & FLAG_HIGH ? (uint64_t)UINT32_MAX << 32 : 0);
        store(word_at(flags, change->word), change);
        flags->twin[change->word] = (flags->twin[change->word] & ~mask) | (change->value & mask);
    }
    return true;
}
