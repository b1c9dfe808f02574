/* The map of all memory that the device knows, ordered by address, and the budget of device memory. A region is one
 * allocation or mapping. */
#pragma once

#include "cpu/core/driver.h"

enum region_kind {
    REGION_DEVICE,
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_ARRAY,
    REGION_VARIABLE, /* a module's variable */
    REGION_POOLED,
    REGION_POOLED_ON_HOST,
    REGION_GRAPH,
    REGION_MAPPED,   /* by cuMemMap */
    REGION_IMPORTED, /* by cuIpcOpenMemHandle */
};

struct region {
    CUdeviceptr base;
    size_t size;
    enum region_kind kind;
    uint64_t id;
    CUcontext context; /* null if it outlives contexts */
    unsigned flags;    /* of cuMemHostAlloc or cuMemHostRegister */
    CUmemAccess_flags access;
    CUmemAccess_flags cpu_access; /* to a mapping that lies on the host */
    bool managed;
    bool freed; /* it is back in its pool, though work submitted earlier may still use it */
    bool sync_memops;
    size_t mapped_bytes, guard_bytes; /* of the region's own mapping, if it has one */
    void *owner;                      /* by kind: the pool, graph allocation, physical memory or code */
    void *advice;                     /* the hints on each page of managed memory; from malloc */
    int file;                         /* the memfd of memory that has an interprocess handle, or -1 */
    uint64_t inode;                   /* of the memfd behind imported memory */
    unsigned open_count;              /* how often imported memory was opened and not yet closed */
};

/* Maps new memory between two inaccessible guard areas, and counts it against the budget if it is device memory. */
CUresult region_allocate(CUcontext context, enum region_kind kind, size_t size, struct region **region);

/* Adds a region for memory that the caller has mapped. Fails with CUDA_ERROR_ALREADY_MAPPED if it overlaps another. */
CUresult region_add(CUcontext context, enum region_kind kind, CUdeviceptr base, size_t size, struct region **region);

void region_destroy(struct region *region);
void regions_destroy(CUcontext context);

/* The region around `address` that the program has not freed, or NULL. */
struct region *region_find(CUdeviceptr address);

/* Like region_find, but it also finds a block that is back in its pool. */
struct region *region_find_any(CUdeviceptr address);

struct region *region_find_imported(CUcontext context, uint64_t inode);

bool regions_include_managed_or_shared(void);

bool region_overlaps(CUdeviceptr base, size_t size);

/* For an API call's arguments: CUDA_ERROR_INVALID_VALUE unless the range lies in one allocation that permits the
 * access. */
CUresult region_check_range(CUdeviceptr address, size_t size, bool writes);

/* For ordinary host memory, which has no region: CUDA_ERROR_INVALID_VALUE if part of the range is not mapped. */
CUresult region_check_pageable(CUdeviceptr address, size_t size);

/* For work that is about to start: CUDA_ERROR_ILLEGAL_ADDRESS if its memory has been unmapped since it was
 * submitted. */
CUresult region_check_mapped(CUdeviceptr address, size_t size, bool writes);

static inline bool region_is_host(const struct region *region)
{
    return region->kind == REGION_PINNED || region->kind == REGION_REGISTERED ||
           region->kind == REGION_POOLED_ON_HOST || region->cpu_access;
}

static inline bool region_is_pooled(const struct region *region)
{
    return region->kind == REGION_POOLED || region->kind == REGION_POOLED_ON_HOST;
}

size_t region_page_size(void);

/* Counts bytes against the device's memory. If they do not fit, it first unmaps the free blocks of all pools. */
CUresult budget_take(size_t bytes);
void budget_return(size_t bytes);
size_t budget_used(void); /* needs no lock */
