/* Device and managed memory. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Enters a variable of a module or library in the table of ranges. */
CUresult memory_note_variable(struct span span, const void *image, bool managed);

/* What a device number means in the calls that have since been given locations. */
static inline CUmemLocation memory_location(CUdevice device)
{
    return device == CU_DEVICE_CPU ? (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST, 0}
                                   : (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device};
}

CUresult memset_async(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                      CUstream stream);
CUresult memset_now(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                    CUstream stream);
