/* Peer access. Devices on different servers have none, like GPUs with no bus between them; copies still work. */
#include "client/rpc/route.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "generated/client.h"

static bool are_apart(CUdevice one, CUdevice other)
{
    return device_remote(one) && device_remote(other) && device_remote(one) != device_remote(other);
}

CUresult client_cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    if (!canAccessPeer || !are_apart(dev, peerDev))
        return remote_cuDeviceCanAccessPeer(canAccessPeer, dev, peerDev);
    *canAccessPeer = 0;
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attrib, CUdevice srcDevice,
                                        CUdevice dstDevice)
{
    bool known = attrib >= CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK &&
                 attrib <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED;
    if (!are_apart(srcDevice, dstDevice))
        return remote_cuDeviceGetP2PAttribute(value, attrib, srcDevice, dstDevice);
    if (!value || !known)
        return CUDA_ERROR_INVALID_VALUE;
    *value = 0;
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceGetP2PAtomicCapabilities(unsigned int *capabilities, const CUatomicOperation *operations,
                                                 unsigned int count, CUdevice srcDevice, CUdevice dstDevice)
{
    if (are_apart(srcDevice, dstDevice))
        return client_cuDeviceGetHostAtomicCapabilities(capabilities, operations, count, srcDevice);
    return remote_cuDeviceGetP2PAtomicCapabilities(capabilities, operations, count, srcDevice, dstDevice);
}

static bool is_on_other_server(CUcontext handle)
{
    const struct context *peer = context_find(handle);
    return peer && context_current() && context_remote(peer) != route_current();
}

CUresult client_cuCtxEnablePeerAccess(CUcontext peerContext, unsigned int Flags)
{
    return is_on_other_server(peerContext) ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
                                           : remote_cuCtxEnablePeerAccess(peerContext, Flags);
}

CUresult client_cuCtxDisablePeerAccess(CUcontext peerContext)
{
    return is_on_other_server(peerContext) ? CUDA_ERROR_PEER_ACCESS_NOT_ENABLED
                                           : remote_cuCtxDisablePeerAccess(peerContext);
}
