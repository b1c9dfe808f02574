#include "worker/mirror/access.h"

#include "base/pace.h"
#include "worker/core/activity.h"
#include "worker/core/device.h"
#include "worker/core/driver.h"

static CUcontext adopted;
static struct engine *within, *separate[DEVICE_LIMIT];

bool access_lock_if_idle(int64_t patience_us)
{
    for (int64_t since = pace_now_us(); !activity_lock_if_idle();) {
        if (pace_now_us() - since >= patience_us)
            return false;
        if (!pace_spin(since, patience_us))
            pace_sleep(pace_nap_us(since));
    }
    return true;
}

/* With several devices, such memory would have to be reachable from all, and a scan would move it between them. */
bool access_adopt_context(CUcontext context)
{
    int count = 0;
    if (driver_pause_kernels || driver.cuDeviceGetCount(&count) || count != 1)
        return false;
    adopted = adopted ? adopted : context;
    return context && context == adopted;
}

static CUresult separate_engine(CUdevice device, struct engine **out)
{
    CUresult result = separate[device] ? CUDA_SUCCESS : engine_create_separate(device, &separate[device]);
    *out = separate[device];
    return result;
}

CUresult access_engine(bool idle, struct engine **out)
{
    if (!idle)
        return separate_engine(0, out);
    CUresult result = within ? CUDA_SUCCESS : engine_create(adopted, &within);
    *out = within;
    return result;
}

/* The devices that are yet to be paused. Each is paused while a kernel keeps the one before it, and the last is left to
 * the step. */
struct chain {
    uint64_t devices;
    access_step *step;
    void *argument;
    CUresult result;
};

static void pause_next(void *argument)
{
    struct chain *chain = argument;
    struct chain rest = {chain->devices & (chain->devices - 1), chain->step, chain->argument, CUDA_SUCCESS};
    struct engine *engine;
    const struct line *lines;
    size_t count;
    CUresult result = separate_engine(__builtin_ctzll(chain->devices), &engine);
    if (!result)
        result = rest.devices ? engine_compare(engine, NULL, 0, &(struct meanwhile){pause_next, &rest}, &lines, &count)
                              : chain->step(engine, chain->argument);
    chain->result = result ? result : rest.result;
}

CUresult access_paused(access_step *step, void *argument)
{
    if (driver_pause_kernels) {
        driver_pause_kernels(true);
        CUresult result = step(NULL, argument);
        driver_pause_kernels(false);
        return result;
    }
    /* None is listed while the dispatcher is still in the first launch. */
    uint64_t devices = activity_busy_devices();
    struct chain chain = {devices ? devices : 1, step, argument, CUDA_SUCCESS};
    pause_next(&chain);
    return chain.result;
}

/* After an error that ends a context, the driver recovers only once the process has no context left on that device. So
 * the separate engines go with any context. */
void access_drop_context(CUcontext context)
{
    if (context == adopted) {
        engine_destroy(within);
        within = NULL;
        adopted = NULL;
    }
    for (CUdevice device = 0; device < DEVICE_LIMIT; device++) {
        engine_destroy(separate[device]);
        separate[device] = NULL;
    }
}
