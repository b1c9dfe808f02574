#include "wire/handle.h"

#include <stdlib.h>

/* Not a canonical address, so a handle is never mistaken for a pointer. */
#define HANDLE_MARK (0x79ULL << 48)

static struct handle_entry *entry_at(struct handle_table *table, uint32_t index)
{
    uint8_t *page = table->pages[index / HANDLE_PAGE];
    if (!page)
        table->pages[index / HANDLE_PAGE] = page = calloc(HANDLE_PAGE, table->entry_size);
    return page ? (void *)(page + index % HANDLE_PAGE * table->entry_size) : NULL;
}

static bool is_ours(const struct handle_table *table, uint32_t index)
{
    return index - table->first_index < table->index_count;
}

static void *occupy(struct handle_table *table, struct handle_entry *entry, uint64_t handle)
{
    memset(entry + 1, 0, table->entry_size - sizeof *entry);
    entry->handle = handle;
    return entry;
}

void *handle_pick(struct handle_table *table, enum handle_kind kind)
{
    uint32_t index;
    if (table->reusable.size) {
        table->reusable.size -= sizeof index;
        memcpy(&index, table->reusable.bytes + table->reusable.size, sizeof index);
    } else if (table->picked < table->index_count) {
        index = table->first_index + table->picked++;
    } else {
        return NULL;
    }
    struct handle_entry *entry = entry_at(table, index);
    if (!entry)
        return NULL;
    uint64_t generation = ++entry->generation & 0x3fff;
    return occupy(table, entry, HANDLE_MARK | (uint64_t)kind << 40 | generation << 26 | (uint64_t)index << 4);
}

void *handle_claim(struct handle_table *table, uint64_t handle)
{
    if (handle >> 46 != HANDLE_MARK >> 46 || is_ours(table, handle_index(handle)))
        return NULL;
    struct handle_entry *entry = entry_at(table, handle_index(handle));
    return entry && !entry->handle ? occupy(table, entry, handle) : NULL;
}

void *handle_pick_again(struct handle_table *table, uint64_t handle)
{
    struct handle_entry *entry = is_ours(table, handle_index(handle)) ? entry_at(table, handle_index(handle)) : NULL;
    return entry && !entry->handle ? occupy(table, entry, handle) : NULL;
}

bool handle_take_over(struct handle_table *table, const uint32_t *generations, uint32_t count)
{
    table->reusable.size = 0;
    for (table->picked = 0; table->picked < count; table->picked++) {
        uint32_t index = table->first_index + table->picked;
        struct handle_entry *entry = is_ours(table, index) ? entry_at(table, index) : NULL;
        if (!entry)
            return false;
        entry->generation = generations[table->picked];
        if (!entry->handle)
            handle_recycle(table, index);
    }
    return true;
}

void handle_list_generations(struct handle_table *table, struct buffer *out)
{
    for (uint32_t i = 0; i < table->picked; i++) {
        const struct handle_entry *entry = entry_at(table, table->first_index + i);
        buffer_append(out, &(uint32_t){entry ? entry->generation : 0}, sizeof(uint32_t));
    }
}

uint32_t handle_vacate(void *entry)
{
    return handle_index(atomic_exchange(&((struct handle_entry *)entry)->handle, 0));
}

void handle_recycle(struct handle_table *table, uint32_t index)
{
    if (is_ours(table, index))
        buffer_append(&table->reusable, &index, sizeof index);
}

void handle_release(struct handle_table *table, void *entry)
{
    handle_recycle(table, handle_vacate(entry));
}

void *handle_next(struct handle_table *table, uint32_t *cursor)
{
    while (*cursor < 1 << HANDLE_INDEX_BITS) {
        uint32_t index = (*cursor)++;
        if (!table->pages[index / HANDLE_PAGE])
            *cursor = index - index % HANDLE_PAGE + HANDLE_PAGE;
        else if (entry_at(table, index)->handle)
            return entry_at(table, index);
    }
    return NULL;
}
