/* What applies to all copies between the client's memory and a device, whether inline or bulk. */
#pragma once

#include "wire/call.h"

/* Cancels the unfinished copies of a context whose streams will never run again, and tells the client of each. */
void transfer_cancel(CUcontext context);

/* Frees the context's staging memory. Call it after transfer_cancel, with the context current. */
void transfer_drop_context(CUcontext context);
