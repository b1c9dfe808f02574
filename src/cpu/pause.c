/* On a GPU the worker stops a client's kernels by running one of its own in another context. Here contexts run at the
 * same time, so the worker calls this instead. */
#include "ptx/run/thread_pool.h"

void yonder_pause_kernels(bool pause);

void yonder_pause_kernels(bool pause)
{
    if (pause)
        thread_pool_pause();
    else
        thread_pool_resume();
}
