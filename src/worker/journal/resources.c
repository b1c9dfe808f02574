#include "worker/journal/resources.h"

#include <stdlib.h>

static struct spans sets[RESOURCE_SURFACE + 1];

static struct spans *set_of(enum resource_kind kind)
{
    return &sets[kind < RESOURCE_MAPPING ? RESOURCE_MAPPING : kind];
}

bool resources_add(const struct resource *resource)
{
    struct resource *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *resource;
    if (copy && spans_add(set_of(resource->kind), &copy->span))
        return true;
    free(copy);
    return false;
}

const struct resource *resources_find(enum resource_kind kind, uint64_t address)
{
    return spans_find(set_of(kind), address, 1);
}

static void take(struct resource *resource, struct buffer *taken)
{
    spans_remove(set_of(resource->kind), &resource->span);
    buffer_append(taken, resource, sizeof *resource);
    free(resource);
}

void resources_take(enum resource_kind kind, struct span span, struct buffer *taken)
{
    for (struct resource *resource; (resource = spans_find(set_of(kind), span.start, span.size));)
        take(resource, taken);
}

void resources_take_context(uint64_t context, struct buffer *taken)
{
    static const enum resource_kind kinds[] = {RESOURCE_PLAIN, RESOURCE_TEXTURE, RESOURCE_SURFACE};
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++) {
        for (size_t i = spans_count(set_of(kinds[k])); i-- > 0;) {
            struct resource *resource = spans_at(set_of(kinds[k]), i);
            if (resource->kind == kinds[k] && resource->context == context)
                take(resource, taken);
        }
    }
}

void resources_list_memory(struct buffer *out)
{
    for (enum resource_kind kind = RESOURCE_MAPPING; kind <= RESOURCE_MIRROR; kind++)
        for (size_t i = 0; i < spans_count(set_of(kind)); i++)
            buffer_append(out, spans_at(set_of(kind), i), sizeof(struct resource));
}
