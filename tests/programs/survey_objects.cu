// Devices, contexts, streams, events, modules, launches and graphs, at the edges of what each call accepts.
#include "survey.h"

#define VARY(...) (c = good, __VA_ARGS__, &c)

static bool is_about_sharing_a_node(int attribute)
{
    for (int differs :
         {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
          CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
          CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
          CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED})
        if (attribute == differs)
            return true;
    return false;
}

CASE(this_device)
{
    World w;
    int value, blocks;
    size_t size;
    char text[64];
    CUuuid uuid;
    for (int a = 0; a <= CU_DEVICE_ATTRIBUTE_MAX; a++) {
        about("attribute", a);
        if (!is_about_sharing_a_node(a))
            ASK(cuDeviceGetAttribute(&value, CUdevice_attribute(a), 0), value);
    }
    for (int length : {1, 5, 13, 64}) {
        about("length", length);
        ASK(cuDeviceGetName((char *)memset(text, 'x', 64), length, 0), digest(text, strnlen(text, 64)));
        ASK(cuDeviceGetPCIBusId((char *)memset(text, 'x', 64), length, 0), digest(text, strnlen(text, 64)));
    }
    for (int a = 0; a <= CU_FUNC_ATTRIBUTE_MAX; a++) {
        about("attribute", a);
        ASK(cuFuncGetAttribute(&value, CUfunction_attribute(a), w.function), value);
        ASK(cuCtxGetLimit(&size, CUlimit(a)), size);
    }
    topic = "";
    ASK(cuDeviceGetByPCIBusId(&value, text), value);
    ASK(cuDeviceGetUuid(&uuid, 0), digest(&uuid, sizeof uuid));
    ASK(cuDeviceTotalMem(&size, 0), size);
    ASK(cuCtxGetStreamPriorityRange(&value, &blocks), value, blocks);
    auto shared = [](int threads) { return size_t(threads) * 48; };
    ASK(cuOccupancyMaxPotentialBlockSize(&blocks, &value, w.function, nullptr, 0, 0), blocks, value);
    ASK(cuOccupancyMaxPotentialBlockSize(&blocks, &value, w.function, shared, 0, 0), blocks, value);
    ASK(cuOccupancyMaxPotentialBlockSize(&blocks, &value, w.function, shared, 0, 100), blocks, value);
    ASK(cuOccupancyAvailableDynamicSMemPerBlock(&size, w.function, 2, 128), size);
    for (int allowed : {1024, 60000}) {
        ASK(cuFuncSetAttribute(w.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, allowed));
        ASK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&value, w.function, 128, 50000), value);
    }
}

CASE(ordinals)
{
    World w;
    int value;
    unsigned flags;
    size_t size;
    char name[64];
    CUcontext context;
    CUmemoryPool pool;
    for (int device : {-1, 99}) {
        about("device", device);
        ASK(cuDeviceGet(&value, device));
        ASK(cuDeviceGetName(name, 64, device));
        ASK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device));
        ASK(cuDeviceTotalMem(&size, device));
        ASK(cuDeviceCanAccessPeer(&value, 0, device));
        ASK(cuDeviceGetDefaultMemPool(&pool, device));
        ASK(cuDevicePrimaryCtxGetState(device, &flags, &value));
        ASK(cuDevicePrimaryCtxRetain(&context, device));
        ASK(cuDevicePrimaryCtxRelease(device));
        ASK(cuCtxCreate(&context, nullptr, 0, device));
    }
    topic = "";
    ASK(cuDeviceCanAccessPeer(&value, 0, 0), value);
    ASK(cuDeviceGetByPCIBusId(&value, "ffff:ff:1f.0"));
    ASK(cuDeviceGetByPCIBusId(&value, "nonsense"));
    ASK(cuCtxEnablePeerAccess(w.context, 0));
    ASK(cuCtxDisablePeerAccess(w.context));
}

CASE_THAT(ALONE, contexts)
{
    CUcontext primary, own, seen;
    unsigned flags;
    int active;
    OK(cuInit(0));
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &active), flags, active);
    ASK(cuDevicePrimaryCtxRelease(0));
    ASK(cuDevicePrimaryCtxSetFlags(0, 1 << 20));
    ASK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &active), flags, active);
    ASK(cuCtxPopCurrent(&seen));
    ASK(cuCtxPushCurrent(nullptr));
    ASK(cuCtxSetCurrent(nullptr));
    ASK(cuDevicePrimaryCtxRetain(&primary, 0));
    ASK(cuCtxGetCurrent(&seen), seen == nullptr);
    ASK(cuCtxPushCurrent(primary));
    ASK(cuCtxGetFlags(&flags), flags);
    ASK(cuCtxSetFlags(CU_CTX_SCHED_YIELD));
    ASK(cuCtxGetFlags(&flags), flags);
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &active), flags, active);
    ASK(cuCtxGetApiVersion(nullptr, &flags), flags);
    ASK(cuCtxDestroy(primary));
    ASK(cuCtxDestroy(nullptr));
    ASK(cuCtxCreate(&own, nullptr, 1 << 20, 0));
    ASK(cuCtxCreate(&own, nullptr, CU_CTX_SCHED_SPIN, 0));
    ASK(cuCtxGetFlags(&flags), flags);
    ASK(cuCtxPushCurrent(own));
    ASK(cuCtxSetCurrent(nullptr));
    ASK(cuCtxGetCurrent(&seen), seen == own);
    ASK(cuCtxDestroy(own));
    ASK(cuCtxGetCurrent(&seen), seen == primary);
    ASK(cuDevicePrimaryCtxReset(0));
    ASK(cuCtxGetCurrent(&seen), seen == primary);
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &active), flags, active);
    ASK(cuCtxGetDevice(&active));
    ASK(cuCtxSynchronize());
    ASK(cuStreamQuery(nullptr));
    ASK(cuDevicePrimaryCtxRetain(&seen, 0), seen == primary);
    ASK(cuCtxSynchronize());
    for (int release = 0; release < 3; release++) {
        ASK(cuDevicePrimaryCtxRelease(0));
        ASK(cuDevicePrimaryCtxGetState(0, &flags, &active), active);
    }
}

CASE(streams_and_events)
{
    World w;
    CUstream stream;
    CUevent event, fresh, untimed;
    CUcontext context;
    CUstreamAttrValue value = {};
    unsigned flags;
    int priority;
    float ms;
    for (unsigned given : {0, 1, 2, 3, 4, 6, 8}) {
        about("flags", given);
        ASK(cuStreamCreate(&stream, given));
        ASK(cuEventCreate(&event, given));
        ASK(cuStreamWaitEvent(w.stream, w.event, given));
        ASK(cuEventRecordWithFlags(w.event, w.stream, given));
        ASK(cuStreamAddCallback(
            w.stream, [](CUstream, CUresult, void *) {}, nullptr, given));
    }
    for (CUstream special : {CUstream(nullptr), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
        about("stream", (size_t)special);
        ASK(cuStreamGetFlags(special, &flags), flags);
        ASK(cuStreamGetPriority(special, &priority), priority);
        ASK(cuStreamGetCtx(special, &context), context == w.context);
        ASK(cuStreamDestroy(special));
    }
    topic = "";
    ASK(cuStreamCreateWithPriority(&stream, 0, 100));
    ASK(cuStreamGetPriority(stream, &priority), priority);
    value.priority = -1;
    ASK(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_PRIORITY, &value));
    ASK(cuStreamGetPriority(stream, &priority), priority);
    ASK(cuStreamCopyAttributes(w.stream, stream));
    ASK(cuStreamGetAttribute(w.stream, CU_STREAM_ATTRIBUTE_PRIORITY, &value), value.priority);
    ASK(cuStreamGetAttribute(w.stream, CUstreamAttrID(999), &value));
    ASK(cuLaunchHostFunc(stream, nullptr, nullptr));
    ASK(cuStreamWaitValue32(stream, w.device, 0, 99));
    ASK(cuStreamBatchMemOp(stream, 0, nullptr, 0));
    OK(cuEventCreate(&fresh, 0));
    OK(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(untimed, w.stream));
    OK(cuCtxSynchronize());
    ASK(cuEventQuery(fresh));
    ASK(cuEventSynchronize(fresh));
    ASK(cuStreamWaitEvent(stream, fresh, 0));
    ASK(cuEventElapsedTime(&ms, w.event, fresh));
    ASK(cuEventElapsedTime(&ms, w.event, untimed));
    ASK(cuEventElapsedTime(&ms, w.event, w.event), ms == 0);
    ASK(cuEventElapsedTime(nullptr, w.event, w.event));
    ASK(cuEventRecord(nullptr, stream));
    ASK(cuEventQuery(nullptr));
    ASK(cuEventDestroy(nullptr));
    ASK(cuCtxRecordEvent(w.context, fresh));
    ASK(cuCtxWaitEvent(w.context, fresh));
    ASK(cuEventSynchronize(fresh));
}

CASE(modules_and_libraries)
{
    World w;
    CUmodule module;
    CUlibrary library, owner;
    CUkernel kernel, kernels[2];
    CUfunction function, functions[2];
    CUdeviceptr d, again;
    size_t size, offset;
    unsigned count;
    const char *name;
    ASK(cuModuleLoadData(&module, nullptr));
    ASK(cuModuleLoadData(&module, ""));
    ASK(cuModuleLoadData(&module, "words"));
    ASK(cuModuleLoadData(&module, ".version 8.0\n.target sm_75\n.address_size 64\nwords"));
    ASK(cuModuleLoadData(&module, ".version 99.0\n.target sm_75\n.address_size 64\n"));
    ASK(cuModuleLoad(&module, "/no/such/file"));
    ASK(cuModuleLoad(&module, "/dev/null"));
    ASK(cuModuleUnload(nullptr));
    ASK(cuModuleGetFunction(&function, w.module, "bump"), function == w.function);
    ASK(cuModuleGetFunction(&function, w.module, "variable"));
    ASK(cuModuleGetFunction(&function, w.module, ""));
    ASK(cuModuleGetFunction(&function, w.module, nullptr));
    ASK(cuModuleGetFunction(&function, nullptr, "bump"));
    ASK(cuModuleGetGlobal(nullptr, &size, w.module, "variable"), size);
    ASK(cuModuleGetGlobal(nullptr, nullptr, w.module, "variable"));
    ASK(cuModuleGetGlobal(&d, &size, w.module, "bump"));
    ASK(cuModuleGetFunctionCount(&count, w.module), count);
    ASK(cuModuleEnumerateFunctions(functions, 1, w.module), *functions == w.function);
    ASK(cuModuleEnumerateFunctions(functions, 0, w.module));
    ASK(cuFuncGetModule(&module, w.function), module == w.module);
    ASK(cuFuncGetName(&name, w.function), !strcmp(name, "bump"));
    ASK(cuFuncGetParamInfo(w.function, 1, &offset, &size), offset, size);
    ASK(cuFuncGetParamInfo(w.function, 1, &offset, nullptr), offset);
    ASK(cuFuncGetParamInfo(w.function, 2, &offset, &size));
    ASK(cuFuncSetAttribute(w.function, CU_FUNC_ATTRIBUTE_NUM_REGS, 8));
    ASK(cuFuncSetAttribute(w.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 30));
    ASK(cuFuncSetCacheConfig(w.function, CUfunc_cache(9)));
    ASK(cuLibraryLoadFromFile(&library, "/no/such/file", nullptr, nullptr, 0, nullptr, nullptr, 0));
    ASK(cuLibraryLoadData(&library, survey_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    ASK(cuLibraryGetKernel(&kernel, library, "missing"));
    ASK(cuLibraryGetKernel(&kernel, library, "bump"));
    ASK(cuLibraryEnumerateKernels(kernels, 2, library), *kernels == kernel);
    ASK(cuKernelGetLibrary(&owner, kernel), owner == library);
    ASK(cuKernelGetFunction(&function, kernel));
    ASK(cuLibraryGetModule(&module, library));
    ASK(cuModuleGetFunction(functions, module, "bump"), *functions == function);
    ASK(cuLibraryGetGlobal(&d, &size, library, "variable"), size);
    ASK(cuModuleGetGlobal(&again, &size, module, "variable"), again == d);
    ASK(cuLibraryGetManaged(&again, &size, library, "variable"));
    int value;
    const auto shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    for (int bytes : {100, 200, 100}) {
        ASK(cuKernelSetAttribute(shared, bytes, kernel, 0));
        ASK(cuFuncGetAttribute(&value, shared, function), value);
        ASK(cuFuncSetAttribute(function, shared, bytes + 1));
        ASK(cuKernelGetAttribute(&value, shared, kernel, 0), value);
    }
    ASK(cuModuleUnload(module));
    ASK(cuLibraryUnload(library));
    ASK(cuMemsetD8(d, 0, 4));
}

// Each follows a launch that succeeded, which a client may take as leave not to wait.
CASE(launches)
{
    World w;
    CUlaunchConfig good = {1, 1, 1, 1, 1, 1, 0, w.stream}, c;
#define LAUNCH(...) cuLaunchKernelEx(VARY(__VA_ARGS__), w.function, w.arguments, nullptr)
    ASK(cuLaunchKernelEx(&good, w.function, w.arguments, nullptr));
    ASK(LAUNCH(c.gridDimX = 0));
    ASK(LAUNCH(c.gridDimX = 1u << 31));
    ASK(LAUNCH(c.gridDimY = 65536));
    ASK(LAUNCH(c.gridDimZ = 65536));
    ASK(LAUNCH(c.blockDimX = 0));
    ASK(LAUNCH(c.blockDimX = 1025));
    ASK(LAUNCH(c.blockDimZ = 65));
    ASK(LAUNCH(c.blockDimX = c.blockDimY = 33));
    ASK(LAUNCH(c.sharedMemBytes = 48 << 10));
    ASK(LAUNCH(c.sharedMemBytes = (48 << 10) + 1));
    ASK(LAUNCH(c.numAttrs = 1));
    CUlaunchAttribute ignored = {CU_LAUNCH_ATTRIBUTE_IGNORE}, unknown = {CUlaunchAttributeID(999)};
    CUlaunchAttribute together = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
    together.value.cooperative = 1;
    ASK(LAUNCH(c.numAttrs = 1, c.attrs = &ignored));
    ASK(LAUNCH(c.numAttrs = 1, c.attrs = &unknown));
    ASK(LAUNCH(c.numAttrs = 1, c.attrs = &together));
    ASK(LAUNCH(c.numAttrs = 1, c.attrs = &together, c.gridDimX = 1 << 20));
    ASK(cuLaunchKernelEx(nullptr, w.function, w.arguments, nullptr));
    ASK(cuLaunchKernelEx(&good, nullptr, w.arguments, nullptr));
    ASK(cuLaunchKernelEx(&good, w.function, nullptr, nullptr));
    uint64_t packed[4] = {w.device, 100};
    size_t size;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    for (size_t given : {12, 16, 32}) {
        about("bytes", size = given);
        ASK(cuLaunchKernelEx(&good, w.function, nullptr, extra));
        ASK(cuLaunchKernelEx(&good, w.function, w.arguments, extra));
    }
    SHOW(w.count());
}

CASE(graph_edges_and_nodes)
{
    World w;
    CUgraph graph, clone, child;
    CUgraphNode a, b, n, nodes[4], to[4];
    CUgraphNodeType type;
    CUgraphExec exec;
    size_t count;
    ASK(cuGraphCreate(&graph, 1));
    ASK(cuGraphCreate(&graph, 0));
    ASK(cuGraphAddEmptyNode(&a, graph, nullptr, 0));
    ASK(cuGraphAddEmptyNode(&n, graph, nullptr, 1));
    ASK(cuGraphAddEmptyNode(&n, nullptr, nullptr, 0));
    ASK(cuGraphAddEventRecordNode(&b, graph, &a, 1, w.event));
    nodes[0] = nodes[1] = a;
    ASK(cuGraphAddEmptyNode(&n, graph, nodes, 2));
    ASK(cuGraphAddDependencies(graph, &a, &b, nullptr, 1));
    ASK(cuGraphAddDependencies(graph, &a, &a, nullptr, 1));
    ASK(cuGraphRemoveDependencies(graph, &b, &a, nullptr, 1));
    for (size_t room : {0, 1, 4}) {
        about("room", room);
        nodes[3] = a;
        ASK(cuGraphGetNodes(graph, nodes, &(count = room)), count, nodes[3] == nullptr);
        ASK(cuGraphGetRootNodes(graph, nodes, &(count = room)), count);
        ASK(cuGraphGetEdges(graph, nodes, to, nullptr, &(count = room)), count);
        ASK(cuGraphNodeGetDependencies(b, nodes, nullptr, &(count = room)), count, nodes[0] == a);
        ASK(cuGraphNodeGetDependentNodes(b, nodes, nullptr, &(count = room)), count);
    }
    topic = "";
    ASK(cuGraphGetEdges(graph, nodes, nullptr, nullptr, &count));
    ASK(cuGraphClone(&clone, graph));
    ASK(cuGraphNodeFindInClone(&n, b, clone), n != b);
    ASK(cuGraphAddEmptyNode(nodes, graph, &n, 1));
    ASK(cuGraphNodeFindInClone(&n, b, graph));
    ASK(cuGraphAddChildGraphNode(&n, graph, nullptr, 0, clone));
    ASK(cuGraphChildGraphNodeGetGraph(n, &child), child != clone);
    ASK(cuGraphChildGraphNodeGetGraph(a, &clone));
    ASK(cuGraphNodeGetType(n, &type), type);
    ASK(cuGraphDestroy(child));
    ASK(cuGraphDestroyNode(n));
    ASK(cuGraphAddDependencies(graph, &b, &a, nullptr, 1));
    ASK(cuGraphInstantiate(&exec, graph, 0));
    ASK(cuGraphRemoveDependencies(graph, &b, &a, nullptr, 1));
    ASK(cuGraphInstantiate(&exec, graph, 1 << 20));
    ASK(cuGraphInstantiate(&exec, graph, 0));
    ASK(cuGraphNodeSetEnabled(exec, a, 0));
    ASK(cuGraphUpload(exec, w.stream));
    ASK(cuGraphLaunch(exec, w.stream));
    ASK(cuGraphLaunch(nullptr, w.stream));
    ASK(cuGraphExecDestroy(nullptr));
    ASK(cuGraphDestroy(nullptr));
    ASK(cuCtxSynchronize());
}

// Each bad update follows a good one of the same node.
CASE(graph_updates)
{
    World w;
    CUgraph graph, empty;
    CUgraphNode kernel, set, copy, host, child, late;
    CUgraphExec exec;
    CUDA_KERNEL_NODE_PARAMS launch = {w.function, 1, 1, 1, 1, 1, 1, 0, w.arguments};
    CUDA_MEMSET_NODE_PARAMS fill = {w.device + 64, 0, 7, 4, 4, 1};
    CUDA_HOST_NODE_PARAMS call = {do_nothing, nullptr};
    CUDA_MEMCPY3D move = {};
    move.srcMemoryType = CU_MEMORYTYPE_DEVICE, move.srcDevice = w.device;
    move.dstMemoryType = CU_MEMORYTYPE_HOST, move.dstHost = w.host;
    move.WidthInBytes = 4, move.Height = move.Depth = 1;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphCreate(&empty, 0));
    OK(cuGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
    OK(cuGraphAddMemsetNode(&set, graph, &kernel, 1, &fill, w.context));
    OK(cuGraphAddMemcpyNode(&copy, graph, &set, 1, &move, w.context));
    OK(cuGraphAddHostNode(&host, graph, &copy, 1, &call));
    OK(cuGraphAddChildGraphNode(&child, graph, &host, 1, empty));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphAddKernelNode(&late, graph, nullptr, 0, &launch));
    {
        auto good = launch, c = good;
        ASK(cuGraphExecKernelNodeSetParams(exec, kernel, &good));
        ASK(cuGraphExecKernelNodeSetParams(exec, kernel, VARY(c.blockDimX = 2000)));
        ASK(cuGraphExecKernelNodeSetParams(exec, kernel, VARY(c.gridDimY = 0)));
        ASK(cuGraphExecKernelNodeSetParams(exec, kernel, VARY(c.sharedMemBytes = 1 << 20)));
        ASK(cuGraphExecKernelNodeSetParams(exec, kernel, VARY(c.kernelParams = nullptr)));
        ASK(cuGraphExecKernelNodeSetParams(exec, set, &good));
        ASK(cuGraphExecKernelNodeSetParams(exec, late, &good));
        ASK(cuGraphKernelNodeSetParams(kernel, &good));
        ASK(cuGraphKernelNodeSetParams(kernel, VARY(c.func = nullptr)));
        ASK(cuGraphKernelNodeGetParams(set, &c));
    }
    {
        auto good = fill, c = good;
        ASK(cuGraphExecMemsetNodeSetParams(exec, set, &good, w.context));
        ASK(cuGraphExecMemsetNodeSetParams(exec, set, VARY(c.elementSize = 3), w.context));
        ASK(cuGraphExecMemsetNodeSetParams(exec, set, VARY(c.width = SIZE), w.context));
        ASK(cuGraphExecMemsetNodeSetParams(exec, set, VARY(c.dst = 0), w.context));
        ASK(cuGraphExecMemsetNodeSetParams(exec, set, VARY(c.dst += 1), w.context));
    }
    {
        auto good = move, c = good;
        ASK(cuGraphExecMemcpyNodeSetParams(exec, copy, &good, w.context));
        ASK(cuGraphExecMemcpyNodeSetParams(exec, copy, VARY(c.WidthInBytes = SIZE + 1), w.context));
        ASK(cuGraphExecMemcpyNodeSetParams(exec, copy, VARY(c.WidthInBytes = 0), w.context));
        ASK(cuGraphExecMemcpyNodeSetParams(exec, copy, VARY(c.dstHost = nullptr), w.context));
        ASK(cuGraphExecMemcpyNodeSetParams(exec, copy, VARY(c.dstHost = w.host + 1), w.context));
        ASK(cuGraphMemcpyNodeGetParams(copy, &c), c.dstHost == w.host, c.dstMemoryType, c.srcMemoryType);
    }
    CUgraphExecUpdateResultInfo info = {};
    ASK(cuGraphExecHostNodeSetParams(exec, host, &call));
    ASK(cuGraphExecHostNodeSetParams(exec, copy, &call));
    ASK(cuGraphExecChildGraphNodeSetParams(exec, child, empty));
    OK(cuGraphAddKernelNode(&late, empty, nullptr, 0, &launch));
    ASK(cuGraphExecChildGraphNodeSetParams(exec, child, empty));
    ASK(cuGraphExecUpdate(exec, graph, &info));
    SHOW(info.result);
    ASK(cuGraphLaunch(exec, w.stream));
    ASK(cuStreamSynchronize(w.stream), w.host[0], w.host[1]);
}

CASE_THAT(GPU, textures_and_tensor_maps)
{
    World w;
    CUDA_RESOURCE_DESC good = {CU_RESOURCE_TYPE_LINEAR}, c;
    good.res.linear = {w.device, CU_AD_FORMAT_FLOAT, 1, 1024};
    CUDA_TEXTURE_DESC sampling = {}, seen;
    CUDA_RESOURCE_VIEW_DESC view;
    CUtexObject texture;
    sampling.flags = CU_TRSF_READ_AS_INTEGER;
    ASK(cuTexObjectCreate(&texture, VARY(c.res.linear.devPtr += 4), &sampling, nullptr));
    ASK(cuTexObjectCreate(&texture, VARY(c.res.linear.numChannels = 3), &sampling, nullptr));
    ASK(cuTexObjectCreate(&texture, VARY(c.res.linear.devPtr = (CUdeviceptr)w.host), &sampling, nullptr));
    ASK(cuTexObjectCreate(&texture, &good, &sampling, nullptr));
    ASK(cuTexObjectGetTextureDesc(&seen, texture), seen.flags, seen.filterMode);
    ASK(cuTexObjectGetResourceViewDesc(&view, texture));
    ASK(cuTexObjectDestroy(texture));
    ASK(cuSurfObjectCreate(&texture, &good));
    CUDA_ARRAY3D_DESCRIPTOR shape = {16, 16, 0, CU_AD_FORMAT_FLOAT, 1};
    CUmipmappedArray mipmap;
    CUarray level, again;
    ASK(cuMipmappedArrayCreate(&mipmap, &shape, 3));
    ASK(cuMipmappedArrayGetLevel(&level, mipmap, 3));
    ASK(cuMipmappedArrayGetLevel(&level, mipmap, 2));
    ASK(cuMipmappedArrayGetLevel(&again, mipmap, 2), again == level);
    ASK(cuArray3DGetDescriptor(&shape, level), shape.Width, shape.Height);
    ASK(cuMipmappedArrayDestroy(mipmap));
    CUtexref reference;
    CUfilter_mode filter;
    float border[4] = {1, 2, 3, 4}, color[4];
    size_t offset;
    CUdeviceptr address;
    ASK(cuTexRefCreate(&reference));
    ASK(cuTexRefSetFilterMode(reference, CU_TR_FILTER_MODE_LINEAR));
    ASK(cuTexRefGetFilterMode(&filter, reference), filter);
    ASK(cuTexRefSetBorderColor(reference, border));
    ASK(cuTexRefGetBorderColor(color, reference), color[3]);
    ASK(cuTexRefSetAddress(&offset, reference, w.device, 1024), offset);
    ASK(cuTexRefGetAddress(&address, reference), address == w.device);
    ASK(cuTexRefDestroy(reference));
    CUtensorMap map;
    cuuint64_t sizes[] = {64, 64}, strides[] = {256};
    cuuint32_t box[] = {16, 16}, steps[] = {1, 1};
    for (size_t shift : {0, 16, 4, 0})
        for (unsigned rank : {2, 0}) {
            about("shift", shift);
            ASK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank, (char *)w.device + shift, sizes,
                                       strides, box, steps, {}, {}, {}, {}),
                map.opaque[0] - w.device, digest(map.opaque + 1, 56));
            ASK(cuTensorMapReplaceAddress(&map, (char *)w.device + 2 * shift), map.opaque[0] - w.device);
        }
}
