/* The live resources: what calls make and end by address or number. The caller locks. */
#pragma once

#include "base/spans.h"
#include "worker/journal/rules.h"

struct resource {
    struct span span; /* for an export, or a texture or surface object, a hash of its name */
    enum resource_kind kind;
    uint64_t serial;
    uint64_t context; /* the serial of the one that it was made in, or 0 */
    uint64_t detail;  /* for a mirror its mirror_kind, and for a mapping its allocation's serial */
};

/* Adds a copy. Fails if it overlaps another, or for lack of memory. */
bool resources_add(const struct resource *resource);

/* Device memory of any kind shares one set of addresses, so `kind` may be any of those. */
const struct resource *resources_find(enum resource_kind kind, uint64_t address);

/* Removes those that overlap the span, and appends them to `taken`. */
void resources_take(enum resource_kind kind, struct span span, struct buffer *taken);

/* The same for those that end with this context. */
void resources_take_context(uint64_t context, struct buffer *taken);

/* Appends the device memory and then the mirrors, each by address. */
void resources_list_memory(struct buffer *out);
