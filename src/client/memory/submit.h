/* The calls that need other calls made first: those that give the device work, show it an address or name a function.
 * The generator sends these through here, and all others straight to call_remote. */
#pragma once

#include "client/rpc/call.h"

CUresult submit_call(const struct wire_call *call, struct call_options options, uint64_t *arguments);
