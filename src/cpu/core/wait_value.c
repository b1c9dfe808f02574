#include "cpu/core/wait_value.h"

#include "cpu/core/context.h"

#include <sched.h>
#include <time.h>

enum {
    SPIN_NS = 100 * 1000,
    MAX_SLEEP_NS = 1000 * 1000,
    SLEEP_FRACTION = 16, /* each sleep is this fraction of the time waited so far, which bounds how late a wait ends */
};

/* The acquire loads pair with the store, by the host or by another stream, that ends the wait. */
bool wait_value_is_met(const CUstreamBatchMemOpParams *op)
{
    /* Shifting 32-bit values into the top half lets one wrapping comparison serve both widths. */
    void *word = pointer_of(op->waitValue.address);
    bool narrow = op->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32;
    uint64_t seen = narrow ? (uint64_t)__atomic_load_n((uint32_t *)word, __ATOMIC_ACQUIRE) << 32
                           : __atomic_load_n((uint64_t *)word, __ATOMIC_ACQUIRE);
    uint64_t wanted = narrow ? (uint64_t)op->waitValue.value << 32 : op->waitValue.value64;
    switch (op->waitValue.flags) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return seen == wanted;
    case CU_STREAM_WAIT_VALUE_AND:
        return seen & wanted;
    case CU_STREAM_WAIT_VALUE_NOR:
        return ~(seen | wanted) >> (narrow ? 32 : 0);
    default:
        return (int64_t)(seen - wanted) >= 0;
    }
}

/* Any plain store can end the wait, and a store wakes nobody. So this polls: busily at first, then with growing
 * sleeps. */
void wait_value_poll(const CUstreamBatchMemOpParams *op, CUcontext context)
{
    uint64_t start = driver_now_ns();
    while (!wait_value_is_met(op) && !context->failed) {
        uint64_t waited = driver_now_ns() - start;
        uint64_t sleep_ns = waited / SLEEP_FRACTION;
        if (waited < SPIN_NS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = sleep_ns < MAX_SLEEP_NS ? (long)sleep_ns : MAX_SLEEP_NS}, NULL);
    }
}
