/* The map of all memory that the device knows, ordered by address, and the budget of device memory. */
#pragma once

#include "cpu/core/driver.h"

enum region_kind {
    REGION_DEVICE,
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_ARRAY,
    REGION_VARIABLE, /* of a module */
    REGION_POOLED,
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
    bool managed;
    bool freed; /* by the program, but work may still use it, and its pool may hand it out again */
    bool sync_memops;
    size_t mapped_bytes, guard_bytes; /* of the region's own mapping, if it has one */
    void *owner;                      /* by kind: the pool, the graph allocation or the physical memory */
    void *advice;                     /* for each page of managed memory; from malloc */
    int file;                         /* the memfd of memory that has an interprocess handle, or -1 */
    uint64_t inode;                   /* of imported memory */
    unsigned openings;                /* of imported memory */
};

/* Maps new memory. */
CUresult region_allocate(CUcontext context, enum region_kind kind, size_t size, struct region **region);

/* Lists memory that is mapped by someone else. Fails with CUDA_ERROR_ALREADY_MAPPED if any of it is listed. */
CUresult region_add(CUcontext context, enum region_kind kind, CUdeviceptr base, size_t size, struct region **region);

void region_destroy(struct region *region);
void regions_destroy(CUcontext context);

/* The region around `address` that the program has not freed, or NULL. */
struct region *region_find(CUdeviceptr address);

/* The same, freed or not. */
struct region *region_find_any(CUdeviceptr address);

struct region *region_find_imported(CUcontext context, uint64_t inode);

bool region_overlaps(CUdeviceptr base, size_t size);

/* At a call: CUDA_ERROR_INVALID_VALUE unless the range lies in one allocation. */
CUresult region_check_range(CUdeviceptr address, size_t size, bool writes);

/* CUDA_ERROR_INVALID_VALUE for memory that the device does not know, if some of it is not mapped at all. */
CUresult region_check_pageable(CUdeviceptr address, size_t size);

/* When work starts: CUDA_ERROR_ILLEGAL_ADDRESS if the memory has gone since. */
CUresult region_check_mapped(CUdeviceptr address, size_t size, bool writes);

static inline bool region_is_host(const struct region *region)
{
    return region->kind == REGION_PINNED || region->kind == REGION_REGISTERED;
}

size_t region_page_size(void);

CUresult budget_take(size_t bytes);
void budget_return(size_t bytes);
size_t budget_used(void); /* needs no lock */
