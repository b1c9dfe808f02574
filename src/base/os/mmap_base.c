#include "base/os/mmap_base.h"

#include <pthread.h>
#include <sys/resource.h>

/* Linux adds a random offset of up to 16 TiB. ThreadSanitizer allows libraries only at their usual addresses. */
#ifdef __SANITIZE_THREAD__
#define STACK_ROOM (1ULL << 30)
#else
#define STACK_ROOM (20ULL << 40)
#endif

enum { USUAL_STACK = 8 << 20 };

void mmap_base_lower(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) == 0)
        setrlimit(RLIMIT_STACK, &(struct rlimit){STACK_ROOM, limit.rlim_max});
}

void mmap_base_restore_limits(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) < 0 || limit.rlim_cur != STACK_ROOM)
        return;
    setrlimit(RLIMIT_STACK, &(struct rlimit){USUAL_STACK, limit.rlim_max});
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, USUAL_STACK);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}
