/* Devices and their attributes. */
#pragma once

#include "wire/call.h"

/* Starts the workers' drivers, and applies CUDA_VISIBLE_DEVICES to all their devices. */
CUresult device_init(void);
