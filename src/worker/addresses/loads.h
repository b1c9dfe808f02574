/* Which calls may have the driver choose addresses for variables, or others that a program can see. The driver loads a
 * library's variables into a context at their first use there. */
#pragma once

#include "worker/core/job.h"

/* For a call with a trace: whether steering.h must plug pages for it. */
bool loads_need_plugs(const struct job *job);

/* Whether the call names a kernel whose library it may load, though it is not one that loads_need_plugs knows. It must
 * then be preceded by ydLoadKernel. It is never true for a call that a helper runs. */
bool loads_kernel_first(const struct job *job);
