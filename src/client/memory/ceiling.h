/* The lease's ceiling on pinned memory. Pinned memory may reach a server as late as the launch that shows the device
 * its address, which has no way to report a full lease. So it is charged when it is allocated or registered. That costs
 * a round trip to each server where the lease has a ceiling. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Charges every server or none. */
CUresult ceiling_charge(struct span span);
void ceiling_refund(struct span span);
