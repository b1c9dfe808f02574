#include "client/api/launch.h"

#include "client/rpc/function.h"
#include "client/state/context.h"
#include "client/state/event.h"
#include "client/state/object.h"
#include "client/state/settings.h"
#include "client/state/thread.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/client.h"

enum { GRID_X_LIMIT = INT32_MAX, GRID_LIMIT = 65535, KEEP_SIZE = 2 << 20 };

/* What decides whether a launch can be posted. */
struct traits {
    uint64_t key;
    unsigned cluster[3];
    bool cooperative;
    bool special; /* it has an attribute that is an output or records an event, so it is never posted */
};

size_t launch_attribute_size(CUlaunchAttributeID id)
{
    const CUlaunchAttributeValue *value = NULL;
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
        return 0;
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        return offsetof(CUaccessPolicyWindow, missProp) + sizeof value->accessPolicyWindow.missProp;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
        return sizeof value->clusterDim;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
        return sizeof value->programmaticEvent;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
        return sizeof value->memSyncDomainMap;
    default:
        return sizeof(int);
    }
}

static void add_attribute(struct traits *traits, const CUlaunchAttribute *attribute)
{
    const CUlaunchAttributeValue *value = &attribute->value;
    traits->key = hash_bytes(hash_mix(traits->key, attribute->id), value, launch_attribute_size(attribute->id));
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        traits->cooperative |= value->cooperative != 0;
        break;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        memcpy(traits->cluster, &value->clusterDim, sizeof traits->cluster);
        break;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
        event_untrack(value->programmaticEvent.event);
        traits->special = true;
        break;
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
        traits->special = true;
        break;
    default:
        break;
    }
}

static bool grid_fits(const CUlaunchConfig *config, const struct traits *traits)
{
    const unsigned grid[] = {config->gridDimX, config->gridDimY, config->gridDimZ};
    for (int i = 0; i < 3; i++)
        if (grid[i] - 1 >= (i ? GRID_LIMIT : GRID_X_LIMIT) || (traits->cluster[i] > 1 && grid[i] % traits->cluster[i]))
            return false;
    return true;
}

/* A hash of all that decides whether the driver accepts the launch. It is 0 for a launch that can never be posted. */
static uint64_t key_of(const CUlaunchConfig *config, struct object *object, size_t size, unsigned flags)
{
    const struct stream *stream = stream_find(config->hStream);
    const struct function *function = function_state(object);
    if (!stream)
        return 0;
    const uint64_t parts[] = {
        object->entry.handle,
        (uint64_t)stream->context->handle,
        settings_state(object) + settings_state(object_find(stream->context->handle, KIND_CONTEXT)),
        (uint64_t)config->blockDimX << 32 | config->blockDimY,
        (uint64_t)config->blockDimZ << 32 | config->sharedMemBytes,
        size << 8 | flags << 1 | (stream->capture != NULL),
    };
    struct traits traits = {
        .key = hash_bytes(0, parts, sizeof parts),
        .cluster = {function->cluster[0], function->cluster[1], function->cluster[2]},
        .cooperative = flags & YD_LAUNCH_COOPERATIVE,
    };
    for (unsigned i = 0; config->attrs && i < config->numAttrs; i++)
        add_attribute(&traits, &config->attrs[i]);
    if (traits.cooperative)
        traits.key = hash_bytes(traits.key, &config->gridDimX, 3 * sizeof config->gridDimX);
    return grid_fits(config, &traits) && !traits.special ? traits.key : 0;
}

static void note_launched(const CUlaunchConfig *config, struct function *function, const yd_launched *launched)
{
    for (int i = 0; i < 3; i++)
        function->cluster[i] = launched->cluster[i];
    for (unsigned i = 0; config->attrs && i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            config->attrs[i].value.deviceUpdatableKernelNode.devNode = (CUgraphDeviceNode)launched->device_node;
}

static CUresult submit_kernel(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra,
                              unsigned flags)
{
    struct function *function = function_find(handle);
    struct object *object = object_find(handle, KIND_FUNCTION);
    if (!function || !object) {
        CUresult result = this_thread.in_callback ? CUDA_ERROR_NOT_PERMITTED : context_check();
        return result ? result : CUDA_ERROR_INVALID_HANDLE;
    }
    struct buffer *packed = &this_thread.packed;
    buffer_reset(packed, KEEP_SIZE);
    CUresult result = launch_pack_arguments(function, parameters, extra, packed);
    if (result)
        return result;
    flags |= extra ? YD_LAUNCH_BUFFER : 0;
    uint64_t key = key_of(config, object, packed->size, flags);
    if (key && call_mode_for(key) == MODE_POST)
        return remote_ydLaunch_with(OPTIONS(.mode = MODE_POST), config, handle, packed->bytes, packed->size, flags,
                                    NULL);
    yd_launched launched;
    result =
        remote_ydLaunch_with(OPTIONS(.mode = MODE_WAIT), config, handle, packed->bytes, packed->size, flags, &launched);
    if (!result)
        note_launched(config, function, &launched);
    return call_learn(key, MODE_WAIT, result);
}

static CUresult launch_kernel(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra,
                              unsigned flags)
{
    return wait_if_launches_block(config->hStream, submit_kernel(config, handle, parameters, extra, flags));
}

CUresult client_cuLaunchGridAsync(CUfunction f, int grid_width, int grid_height, CUstream hStream)
{
    return wait_if_launches_block(hStream, remote_cuLaunchGridAsync(f, grid_width, grid_height, hStream));
}

static CUresult launch_configured(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra,
                                  CUstream own)
{
    if (!config || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    CUlaunchConfig resolved = *config;
    resolved.hStream = stream_resolve(config->hStream, own);
    resolved.attrs = config->numAttrs ? config->attrs : NULL;
    return launch_kernel(&resolved, handle, parameters, extra, 0);
}

CUresult client_cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY, unsigned int gridDimZ,
                               unsigned int blockDimX, unsigned int blockDimY, unsigned int blockDimZ,
                               unsigned int sharedMemBytes, CUstream hStream, void **kernelParams, void **extra)
{
    return launch_kernel(&(CUlaunchConfig){gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
                                           sharedMemBytes, hStream, NULL, 0},
                         f, kernelParams, extra, 0);
}

CUresult client_cuLaunchCooperativeKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                                          unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                                          unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                                          void **kernelParams)
{
    return launch_kernel(&(CUlaunchConfig){gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
                                           sharedMemBytes, hStream, NULL, 0},
                         f, kernelParams, NULL, YD_LAUNCH_COOPERATIVE);
}

CUresult client_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams, void **extra,
                                 CUstream default_stream)
{
    return launch_configured(config, f, kernelParams, extra, default_stream);
}

CUresult client_cuLaunchGrid(CUfunction f, int grid_width, int grid_height, CUstream default_stream)
{
    return client_cuLaunchGridAsync(f, grid_width, grid_height, default_stream);
}

CUresult client_cuLaunch(CUfunction f, CUstream default_stream)
{
    return client_cuLaunchGridAsync(f, 1, 1, default_stream);
}
