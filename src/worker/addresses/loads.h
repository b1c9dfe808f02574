/* Which calls may have the driver choose addresses for variables, or others that a program can see. The driver loads a
 * library's variables, and a kernel's constants, into a context at their first use there. They share pages, and any
 * such call may be the one that needs another. */
#pragma once

#include "worker/core/job.h"

/* For a call with a trace: whether steering.h must plug pages for it. */
bool loads_need_plugs(const struct job *job);

/* Whether the call may load the kernel that it names. It must then be preceded by ydLoadKernel, so that a replay loads
 * in the same order. It is never true for a call that a helper runs. */
bool loads_kernel_first(const struct job *job);
