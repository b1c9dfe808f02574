/* The files behind virtual memory and pools that lie on the host. Such a file is its own shareable handle: processes
 * that map it have the same pages, and each mirrors them to its own worker, as with registered memory. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* The file's first page. The memory follows it. */
struct host_header {
    char magic[8];
    enum host_use { HOST_ALLOCATION, HOST_POOL } use;
    uint64_t size; /* of an allocation */
    uint64_t id;   /* random */
    union {
        CUmemAllocationProp allocation;
        CUmemPoolProps pool;
    };
};

/* Null is not on the host. */
bool host_is_location(const CUmemLocation *location);

/* Fills in the magic and the id. Returns a descriptor, or -1. */
int host_file_create(struct host_header *header);

/* Returns false if the descriptor is not such a file, for that use. */
bool host_file_read(int fd, enum host_use use, struct host_header *header);

bool host_file_grow(int fd, uint64_t size);

/* Replaces the pages at the span. It fails if the file does not have them. */
bool host_file_map(int fd, uint64_t offset, struct span span);

/* Gives the program a descriptor of its own. */
CUresult host_file_export(int fd, int *out);
