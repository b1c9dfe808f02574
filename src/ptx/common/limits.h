/* The limits of the device that the translator implements. */
#pragma once

enum {
    PTX_WARP_SIZE = 32,
    PTX_MAX_BLOCK_THREADS = 1024,
    PTX_MAX_SHARED_BYTES = 228 * 1024, /* static and dynamic together; the driver may report less */
    PTX_MAX_PARAM_BYTES = 32764,
    PTX_DEVICE_SM = 75, /* the compute capability whose instructions run; it picks among an image's PTX */
};
