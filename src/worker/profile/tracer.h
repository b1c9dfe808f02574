/* Times work with NVIDIA's CUPTI, if the server has it. That gives the device's own times, and the kernels inside a
 * graph. CUPTI sees only this process, and only work that a tagged call gave is reported. */
#pragma once

#include "profile/record.h"

/* Returns false if there is no CUPTI, or it does not work with this driver. */
bool tracer_start(void);

/* Until the next call, the work that this thread gives the driver belongs to the tag. Null for none. */
void tracer_attribute(const struct work_tag *tag);

/* Adds the records of the work that has finished. With `last`, the rest is given up and tracing stops. */
void tracer_gather(bool last);
