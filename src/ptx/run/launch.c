#include "ptx/run/launch.h"

#include <sched.h>
#include <unistd.h>

unsigned ptx_core_count(void)
{
    static atomic_uint count;
    cpu_set_t cores;
    if (!count)
        count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
    return count;
}
