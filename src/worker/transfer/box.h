/* Copies between the device's end of a transfer and packed bytes in the worker. */
#pragma once

#include "wire/box.h"

CUresult box_write(const yd_box *box, const void *packed, CUstream stream);
CUresult box_read(const yd_box *box, void *packed, CUstream stream);
