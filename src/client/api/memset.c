/* Memsets of each width and shape. */
#include "client/multi/detour.h"
#include "client/state/range.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/client.h"

static CUresult fill(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                     CUstream stream, bool now)
{
    const struct stream *known = stream_find(stream);
    struct range range = {0};
    bool small = width <= SIZE_MAX / 8 && height <= INT32_MAX && pitch <= INT32_MAX;
    bool regular = width && height && small && (target | pitch) % element == 0 &&
                   (height == 1 || pitch >= width * element) && (!pitch || pitch >= width * element);
    enum range_fit fit = width && height && small
                             ? range_fit((struct span){target, (height - 1) * pitch + width * element}, &range)
                             : FIT_UNKNOWN;
    bool sure = regular && fit == FIT_INSIDE;
    if (fit == FIT_OVERRUN)
        target = range_hide(target);
    /* A memset that takes no stream is synchronous if the host can see the memory. */
    bool waits = now && range.state != RANGE_DEVICE_ONLY;
    if (!sure && known && known->capture)
        known->capture->plain = false; /* the client cannot tell whether it adds a node */
    struct call_options options = {.mode = sure ? MODE_POST : MODE_WAIT, .wait_follows = waits};
    struct detour detour = {0};
    CUstream actual = stream;
    CUresult result =
        range.state == RANGE_DEVICE_ONLY ? detour_begin_for(&detour, &actual, target, range.context) : CUDA_SUCCESS;
    if (!result)
        result = remote_ydMemset_with(options, target, pitch, value, element, width, height, actual);
    result = detour_end(&detour, result);
    return !result && waits ? wait_for_stream(stream) : result;
}

static CUresult memset_async(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width,
                             size_t height, CUstream stream)
{
    return fill(target, pitch, value, element, width, height, stream, false);
}

static CUresult memset_now(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width,
                           size_t height, CUstream stream)
{
    return fill(target, pitch, value, element, width, height, stream_resolve(NULL, stream), true);
}

CUresult client_cuMemsetD8_v2(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream default_stream)
{
    return memset_now(dstDevice, 0, uc, 1, N, 1, default_stream);
}

CUresult client_cuMemsetD16_v2(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream default_stream)
{
    return memset_now(dstDevice, 0, us, 2, N, 1, default_stream);
}

CUresult client_cuMemsetD32_v2(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream default_stream)
{
    return memset_now(dstDevice, 0, ui, 4, N, 1, default_stream);
}

CUresult client_cuMemsetD2D8_v2(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width, size_t Height,
                                CUstream default_stream)
{
    return memset_now(dstDevice, dstPitch, uc, 1, Width, Height, default_stream);
}

CUresult client_cuMemsetD2D16_v2(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width, size_t Height,
                                 CUstream default_stream)
{
    return memset_now(dstDevice, dstPitch, us, 2, Width, Height, default_stream);
}

CUresult client_cuMemsetD2D32_v2(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width, size_t Height,
                                 CUstream default_stream)
{
    return memset_now(dstDevice, dstPitch, ui, 4, Width, Height, default_stream);
}

CUresult client_cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    return memset_async(dstDevice, 0, uc, 1, N, 1, hStream);
}

CUresult client_cuMemsetD16Async(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream)
{
    return memset_async(dstDevice, 0, us, 2, N, 1, hStream);
}

CUresult client_cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream)
{
    return memset_async(dstDevice, 0, ui, 4, N, 1, hStream);
}

CUresult client_cuMemsetD2D8Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width, size_t Height,
                                  CUstream hStream)
{
    return memset_async(dstDevice, dstPitch, uc, 1, Width, Height, hStream);
}

CUresult client_cuMemsetD2D16Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width,
                                   size_t Height, CUstream hStream)
{
    return memset_async(dstDevice, dstPitch, us, 2, Width, Height, hStream);
}

CUresult client_cuMemsetD2D32Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width, size_t Height,
                                   CUstream hStream)
{
    return memset_async(dstDevice, dstPitch, ui, 4, Width, Height, hStream);
}
