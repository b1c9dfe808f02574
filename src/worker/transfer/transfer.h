/* What applies to all copies between a device and the client's memory or another worker, whether inline or bulk. */
#pragma once

#include "wire/call.h"

/* Cancels the unfinished copies of a context whose streams will never run again, and tells the client of each.
 * `cause` is the error that a direct copy then fails with. */
void transfer_cancel(CUcontext context, CUresult cause);

/* Frees the context's staging memory. Call it after transfer_cancel, with the context current. */
void transfer_drop_context(CUcontext context);
