/* The one device: its identity and its limits, which are those of compute capability 7.5. Needs no lock. */
#pragma once

#include "cpu/core/driver.h"

enum {
    DEVICE_SHARED_PER_BLOCK = 48 * 1024,
    /* Also the most that a kernel may opt in to. A card of this compute capability has 64 KiB, but PTX for later ones
     * is accepted too, and NCCL does not start unless its own fits. */
    DEVICE_SHARED_PER_CORE = 96 * 1024,
    DEVICE_THREADS_PER_CORE = 1024,
    DEVICE_BLOCKS_PER_CORE = 16,
    DEVICE_MAX_BLOCK_Z = 64,
    DEVICE_MAX_GRID_YZ = 65535,
    DEVICE_MAX_WIDTH = 131072, /* of an array, in elements */
    DEVICE_MAX_HEIGHT = 65536,
    DEVICE_MAX_DEPTH = 16384,
    DEVICE_MAX_LINEAR_WIDTH = 1 << 28, /* of a texture of linear memory */
    DEVICE_MAX_TEXTURE_PITCH = 1 << 21,
    DEVICE_TEXTURE_PITCH_ALIGNMENT = 32,
    DEVICE_PITCH_ALIGNMENT = 512,
    DEVICE_GREATEST_PRIORITY = -5,
};

/* The device is on no bus. Its address is in a domain that machines do not use, because NCCL looks an address up in
 * /sys and takes whatever it finds there for the GPU. */
enum { DEVICE_PCI_DOMAIN = 0x9000 };
#define DEVICE_PCI_BUS_ID "9000:00:00.0"

CUresult device_check(CUdevice device);
/* The host has one NUMA node. Memory there is like the device's own, but lies outside its budget. */
bool device_is_host_location(const CUmemLocation *location);

CUresult device_check_location(const CUmemLocation *location);
void device_name(char *name, size_t size);
CUuuid device_uuid(void);
bool device_has_bus_id(const char *text);
size_t device_memory_bytes(void);
