/* Large mirrored regions that lie in the GPU's own memory, with their twins. A kernel compares a GiB of those in about
 * half a millisecond; the processor takes a hundred times as long over host memory. The caller locks. */
#pragma once

#include "base/spans.h"
#include "worker/mirror/patches.h"

enum device_region_kind {
    DEVICE_REGION_PINNED,  /* stands in for the client's pinned memory, which must have a slot; see wire/address.h */
    DEVICE_REGION_MANAGED, /* the memory exists already */
    DEVICE_REGION_PAGED,   /* the same, and its blocks start absent; see mirror/region.h */
};

struct device_region;

/* These two allocate and free, which may wait for the client's work, so the caller must not hold the lock. The first
 * returns null if the lease has no room, or if the driver cannot give it those addresses; the region can then lie in
 * host memory instead. Its context must be current. The second takes null. */
struct device_region *device_region_create(struct span span, enum device_region_kind kind);
void device_region_destroy(struct device_region *region);

/* Clears it, and starts to mirror it. */
bool device_region_insert(struct engine *engine, struct device_region *region);

/* Stops mirroring the region that holds the address, and returns it, or null. */
struct device_region *device_region_take(uint64_t address);

bool device_regions_exist(void);

/* Starts or stops mirroring blocks of a paged region. Does nothing for other addresses. */
CUresult device_region_set_present(struct engine *engine, struct span blocks, bool present);

bool device_region_is_present(uint64_t block);

/* Compares what is mirrored within `span`, and passes the lines that differ to `take`. `meanwhile` runs during the
 * last kernel, which is the only one unless much has changed. */
CUresult device_regions_scan(struct engine *engine, struct span span, const struct meanwhile *meanwhile,
                             void (*take)(const struct line *lines, size_t count));

/* Whether any of the lines lies in such a region. */
bool device_regions_touched(const struct line *lines, size_t count);

/* Adds the line to the patches if it does. */
void device_regions_patch(struct patches *patches, const struct line *line);
