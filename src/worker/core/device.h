/* The devices, and the ordinals that the client knows them by. */
#pragma once

#include "wire/call.h"

enum { DEVICE_LIMIT = YD_MOST_DEVICES };

/* Loads the driver. If that fails, device_start does. */
void device_load(const char *path);

/* Calls cuInit the first time, and returns its result every time. A warm worker does this before it has a client. Any
 * other waits for the client's cuInit, because the driver reads its variables then. */
CUresult device_start(int *count);
bool device_is_started(void);

/* 0 until the driver has started. */
int device_count(void);

/* Sets the client's ordinal for each of DEVICE_LIMIT devices; a negative one hides the device. Works only once. */
bool device_choose(const int *ordinals);

/* Both pass negative ordinals unchanged, since those have meanings of their own, such as CU_DEVICE_CPU. Any other
 * ordinal with no counterpart at the other end becomes one that is invalid there. */
CUdevice device_from_client(CUdevice device);
CUdevice device_to_client(CUdevice device);
