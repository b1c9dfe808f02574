#include "worker/mirror/patches.h"

static void merge(struct line *into, const struct line *later)
{
    for (int i = 0; i < LINE_SIZE; i++)
        into->bytes[i] = later->changed >> i & 1 ? later->bytes[i] : into->bytes[i];
    into->changed |= later->changed;
}

void patches_add(struct patches *patches, const struct line *line, uint64_t inside, uint64_t device_twin,
                 const uint8_t *host_twin)
{
    struct line own = *line;
    own.address = line_address(line);
    own.changed &= inside;
    if (!own.changed)
        return;
    struct patch *list = engine_patches(patches->engine);
    uint64_t key = own.address + __builtin_ctzll(inside), number = map_get(&patches->numbers, key);
    if (number) {
        merge(&list[number - 1].line, &own);
        return;
    }
    if (patches->count == ENGINE_MOST_LINES)
        patches_store(patches);
    struct patch *patch = &list[patches->count++];
    patch->line = own;
    patch->twin = device_twin ? device_twin : (uint64_t)patch->twin_copy;
    if (!device_twin)
        memcpy(patch->twin_copy, host_twin, LINE_SIZE);
    if (!map_put(&patches->numbers, key, patches->count))
        patches->result = CUDA_ERROR_OUT_OF_MEMORY;
}

void patches_touch(struct patches *patches)
{
    if (patches->count && !patches->result)
        patches->result = engine_patch(patches->engine, patches->count, true, &patches->conflict);
}

void patches_store(struct patches *patches)
{
    if (patches->count && !patches->result)
        patches->result = engine_patch(patches->engine, patches->count, false, &patches->conflict);
    map_fini(&patches->numbers);
    patches->numbers = (struct map){0};
    patches->count = 0;
}
