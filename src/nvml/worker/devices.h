/* The devices that an NVML worker shows: those that CUDA shows on the server, in CUDA's order. NVML by itself ignores
 * CUDA_VISIBLE_DEVICES and sorts by bus, so a client's index would not be its CUDA ordinal. */
#pragma once

#include "base/os/dynamic.h"
#include "nvml/protocol/query.h"
#include "wire/pci.h"

#include <dlfcn.h>

struct devices {
    void *library;
    unsigned count;
    nvmlDevice_t handles[QUERY_MAX_DEVICES];
    struct pci_address addresses[QUERY_MAX_DEVICES];
};

#define NVML(devices, ...) DYNAMIC_CALL((devices)->library, NVML_ERROR_FUNCTION_NOT_FOUND, __VA_ARGS__)

/* Loads and starts the NVML library at `path`. */
nvmlReturn_t devices_init(struct devices *devices, const char *path);
