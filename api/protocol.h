/* Every call that crosses the link: CUDA's own, under the names of their symbols, and Yonder's (yd...), which carry
 * what CUDA's signatures cannot. The generator reads this file, and api/spec describes both kinds alike. */
#pragma once

/* Declares every variant, and keeps cuda.h from renaming one to another. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>
#include <stdint.h>

CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);

/* ---- Start */

typedef struct yd_welcome {
    uint64_t window_base; /* all device addresses but those of stream-ordered pools lie in the window */
    uint64_t window_size;
    uint64_t pool_base;
    uint64_t pool_size;
    int driver_version;
    int pinned_is_limited; /* if so, pinned memory must be charged with ydChargePinned */
} yd_welcome;

CUresult ydWelcome(yd_welcome *welcome);

enum { YD_MOST_DEVICES = 64 };

enum { YD_VARIABLES = 11, YD_VARIABLE_SIZE = 16 };

/* The values of the variables that wire/variables.h lists. An empty one is not set. */
typedef struct yd_variables {
    char values[YD_VARIABLES][YD_VARIABLE_SIZE];
} yd_variables;

/* From a warm worker, whose driver has started with other values. The client then asks for a cold one. */
#define YD_ERROR_WARM CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE

/* The client's process, as NVML is to show it. See base/os/pid_namespace.h. */
typedef struct yd_process {
    uint64_t pid_namespace;
    uint64_t pid;
} yd_process;

/* See wire/pci.h. */
typedef struct pci_address {
    uint32_t domain, bus, device;
} yd_pci_address;

/* Stands for cuInit. */
CUresult ydStart(const yd_variables *variables, const yd_process *process, int *count, CUuuid *uuids,
                 yd_pci_address *addresses);
/* Gives each of the worker's devices the ordinal that the program knows it by, or a negative one if it is hidden. The
 * worker is one of `workers`, which divide the handles among them. */
CUresult ydChoose(const int *ordinals, unsigned workers);
CUresult ydDescribeDevice(CUdevice device, unsigned count, int *values, CUresult *results);

/* Gives a number that is equal for devices of one peer group, and unlike any other's. See account/peers.h. */
CUresult ydNamePeerGroup(CUdevice device, uint64_t *name);
/* Says that the process is one of several ranks. */
CUresult ydNoteRanks(void);

/* From now on the worker sends the messages of its driver's log. */
CUresult ydForwardLogs(void);

/* ---- Waits */

CUresult ydWaitStream(CUstream stream);
CUresult ydWaitEvent(CUevent event);
/* As ydWaitStream. If the process then has no work at all, `sequence` is pushed as done for the whole of `context`. */
CUresult ydWaitAndSurvey(CUstream stream, uint64_t context, uint64_t sequence);
/* A wait that the client has answered itself. Later calls must find the stream's uploads done. */
CUresult ydSettle(CUstream stream);
/* Waits for the current context as a free does. Unlike cuCtxSynchronize, that leaves captures in progress alone. */
CUresult ydWaitContext(void);
/* A stream that is not ready is watched, and `sequence` is pushed once its present work is done. */
CUresult ydQueryStream(CUstream stream, uint64_t sequence);
/* A nonzero `sequence` is pushed once the event has happened. */
CUresult ydRecordEvent(CUevent event, CUstream stream, unsigned flags, uint64_t sequence);

/* ---- Host functions. A token is the client's name for a function and its data. */

enum yd_host_flags {
    YD_HOST_STATUS = 1, /* as cuStreamAddCallback: it is called after an error too */
    YD_HOST_AHEAD = 2,  /* it may be called before the driver has woken its thread for it */
};

CUresult ydLaunchHost(CUstream stream, uint64_t token, unsigned flags);
CUresult ydCreateUserObject(CUuserObject *object, uint64_t token, unsigned references, unsigned flags);

/* ---- Gates, by which a stream waits for one on another server. The client numbers them in turn, opens them on the
 * side lane, and has at most YD_GATES from the oldest closed one on. */

enum { YD_GATES = 1 << 14 };

CUresult ydAwaitGate(CUstream stream, uint32_t gate);

/* ---- Code */

enum { YD_JIT_OPTIONS = 64, YD_JIT_LOG = 32768, YD_HASH = 32 };

/* Options whose values are numbers, and the logs that the others point to. */
typedef struct yd_jit {
    unsigned count;
    CUjit_option options[YD_JIT_OPTIONS];
    uint64_t values[YD_JIT_OPTIONS];
    char info_log[YD_JIT_LOG];
    char error_log[YD_JIT_LOG];
} yd_jit;

/* With a null `bundle` the worker looks in its cache, and sets `missing` if the hash is not there. */
CUresult ydLoadModule(CUmodule *module, const uint8_t *hash, const void *bundle, size_t size, yd_jit *jit,
                      int *missing);
CUresult ydLoadLibrary(CUlibrary *library, const uint8_t *hash, const void *bundle, size_t size, yd_jit *jit,
                       int *missing);
/* Gives a kernel the handle that another worker has picked for it. */
CUresult ydBindKernel(CUkernel *kernel, CUlibrary library, const char *name);
/* `lasting` holds the options that the linker was created with. */
CUresult ydLinkCreate(CUlinkState *linker, yd_jit *lasting);
CUresult ydLinkAdd(CUlinkState linker, CUjitInputType type, const void *data, size_t size, const char *name,
                   yd_jit *jit, yd_jit *lasting);
CUresult ydLinkComplete(CUlinkState linker, const void **image, size_t *size, yd_jit *lasting);

typedef struct yd_parameter {
    uint32_t offset;
    uint32_t size;
} yd_parameter;

CUresult ydDescribeFunction(CUfunction function, const char **name, const yd_parameter **layout, unsigned *count);

/* cuLibraryGetKernel and then ydDescribeFunction. If only the second fails, `known_as` is null. */
CUresult ydGetKernel(CUkernel *kernel, CUlibrary library, const char *name, const char **known_as,
                     const yd_parameter **layout, unsigned *count);
/* Stands for ydDescribeFunction where the client has the answer already. */
CUresult ydMeetFunction(CUfunction function);

/* The attributes that every driver which a worker accepts has. */
enum { YD_FUNCTION_ATTRIBUTES = CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE + 1 };

typedef struct yd_function_attributes {
    int values[YD_FUNCTION_ATTRIBUTES];
    uint32_t answered; /* a bit for each that the driver gave */
} yd_function_attributes;

CUresult ydFunctionAttributes(yd_function_attributes *attributes, CUfunction function);
CUresult ydKernelAttributes(yd_function_attributes *attributes, CUkernel kernel, CUdevice device);

enum yd_launch_flags {
    YD_LAUNCH_BUFFER = 1, /* the program packed the arguments itself */
    YD_LAUNCH_COOPERATIVE = 2,
};

typedef struct yd_launched {
    uint64_t device_node;
    int cluster[3]; /* the size that the function itself demands, or zeros */
    int reserved;
} yd_launched;

CUresult ydLaunch(const CUlaunchConfig *config, CUfunction function, const void *packed, size_t size, unsigned flags,
                  yd_launched *launched);

/* ---- Graphs. In a kernel node, `extra` points to the size of the packed arguments, as 64 bits, and then their bytes.
 * In a host node, `userData` is a token. */

enum yd_node_flags {
    YD_NODE_NEWEST = 1, /* the program has called the variant of CUDA 13.4, which heeds a kernel node's context */
};

CUresult ydAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                   size_t count, const CUgraphNodeParams *params, unsigned flags, CUdeviceptr *allocation,
                   CUgraph *bodies);
/* Sets the node in `exec` or, if that is null, in its graph. */
CUresult ydSetNode(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params, unsigned flags);
CUresult ydDescribeGraph(CUgraph graph, unsigned flags, const char **dot);

/* ---- Memory */

/* Charges pinned or registered memory to the lease before it is mirrored, and ends that charge. */
CUresult ydChargePinned(uint64_t address, size_t size);
CUresult ydRefundPinned(uint64_t address);

/* `kind` is a mirror_kind of wire/frame.h. */
CUresult ydMirror(CUcontext context, uint64_t address, size_t size, unsigned kind);
/* The same for a whole mapping of virtual memory at that location of the host. Its bytes are cleared, or else sent. */
CUresult ydMirrorMapping(uint64_t address, size_t size, const CUmemLocation *location, int clear);
CUresult ydUnmirror(uint64_t address);
/* Later calls wait until the side lane has brought this many frames of SIDE_MIRROR. */
CUresult ydAwaitUpdates(uint64_t count);

/* `lenient` asks for the rules of cuPointerGetAttributes. Each value has 16 bytes, and keeps those that the
 * driver does not write. */
CUresult ydPointerAttributes(CUdeviceptr pointer, unsigned count, const CUpointer_attribute *attributes, int lenient,
                             uint64_t *values, CUresult *results);
CUresult ydMemset(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                  CUstream stream);

/* The server's end of a copy whose other end is the client's memory, packed without padding. */
typedef struct yd_box {
    CUarray array;
    CUdeviceptr address; /* if there is no array */
    size_t x, y, z, level;
    size_t pitch, rows;
    size_t width, height, depth;
} yd_box;

/* Goes with an upload whose source is read early, but may yet turn out to have been read too early. If its epoch is
 * revoked before the stream gets there, the worker then fetches those bytes again, from `transfer`. It cancels that
 * transfer once the stream has passed. */
typedef struct yd_guess {
    uint64_t transfer;
    uint64_t epoch;
} yd_guess;

/* Revokes all epochs before this one. */
CUresult ydRevokeGuesses(uint64_t epoch);

CUresult ydUploadInline(const yd_box *box, const void *bytes, const yd_guess *guess, CUstream stream);
/* The worker fetches the bytes of `transfer` over the bulk lanes: at once if `early`, or when the stream gets there. */
CUresult ydUpload(const yd_box *box, uint64_t transfer, int early, const yd_guess *guess, CUstream stream);
/* The same for at most UPLOAD_PIECE_LIMIT bytes that the client holds in a buffer of its own. They are fetched at once.
 */
CUresult ydUploadPiece(const yd_box *box, uint64_t transfer, CUstream stream);
CUresult ydDownload(const yd_box *box, uint64_t transfer, CUstream stream);
/* A large download whose stream goes on once the bytes are sent, and not once they have arrived; see MESSAGE_SENT. */
CUresult ydStreamDownload(const yd_box *box, uint64_t transfer, CUstream stream);

enum { YD_PROBLEM_SIZE = 400 };

/* Opens direct lanes to the process's worker on the server with the index `peer`. `invitation` is a direct_invitation
 * of link/direct.h. `problem` is empty if that has worked, and otherwise says why not. */
CUresult ydJoinPeer(unsigned peer, const void *invitation, size_t size, char *problem);
/* The two halves of a copy between workers. Their boxes have the same width, height and depth. `copy` is a number above
 * 0 that the process uses once. */
CUresult ydCopyToPeer(const yd_box *box, uint64_t copy, unsigned peer, CUstream stream);
CUresult ydCopyFromPeer(const yd_box *box, uint64_t copy, unsigned peer, CUstream stream);

/* ---- NCCL's connections to the workers of other ranks; see wire/network.h. `problem` is as for ydJoinPeer. */

CUresult ydListen(uint32_t connection, char *problem);
CUresult ydConnect(uint32_t connection, const void *invitation, size_t size, char *problem);
/* The memory must lie in a region of the kind MIRROR_DETACHED or MIRROR_SHARED. */
CUresult ydAttachMemory(uint32_t connection, uint64_t address, size_t size, unsigned use);
CUresult ydDisconnect(uint32_t connection);
/* Later calls wait until the network lane has brought this many frames of NETWORK_FLAGS. */
CUresult ydAwaitFlags(uint64_t count);

/* ---- Sharing */

/* Stands for a file descriptor of the exporting worker, which other workers of the tenant can redeem. */
typedef struct yd_export_ref {
    uint8_t socket_name[16];
    uint8_t secret[16];
} yd_export_ref;

CUresult ydEndExport(const yd_export_ref *ref);
CUresult ydExportAllocation(yd_export_ref *ref, CUmemGenericAllocationHandle allocation, unsigned long long flags);
CUresult ydImportAllocation(CUmemGenericAllocationHandle *allocation, const yd_export_ref *ref);
CUresult ydExportPool(yd_export_ref *ref, CUmemoryPool pool, unsigned long long flags);
CUresult ydImportPool(CUmemoryPool *pool, const yd_export_ref *ref, unsigned long long flags);

/* ---- The arena, in which the client places device memory. See src/client/heap/arena.h. */

enum {
    YD_GRANULE = 2 << 20,        /* chunks are multiples of this, and so are their addresses */
    YD_POSTED_CHUNK = 32 << 20,  /* the largest chunk that the reserve may cover */
    YD_MOST_RESERVED = 64 << 20, /* the largest reserve */
    /* The reserve, the chunks that wait for an owed wait, and those on their way back are each at most one part in this
     * many of the memory that was free when the worker last looked. */
    YD_SLACK_SHARE = 16,
};

typedef struct yd_arena {
    uint64_t base, size; /* empty if the driver cannot back one */
    /* False for a worker with several devices. Peer access belongs to contexts, which virtual memory knows nothing of,
     * so there the arena holds only other processes' memory. */
    uint64_t allocates;
} yd_arena;

typedef struct yd_room {
    uint64_t available; /* free memory, within the lease */
    uint64_t reserved;  /* what the call has added to the reserve */
} yd_room;

CUresult ydOpenArena(yd_arena *arena);
/* `fill` asks for the reserve to be filled too. */
CUresult ydMapChunk(CUdeviceptr address, size_t size, int fill, yd_room *room);
/* For a chunk that the reserve covers. Unless the reserve has had to give the memory, MESSAGE_MAPPED follows. */
CUresult ydMapCovered(CUdeviceptr address, size_t size);
/* MESSAGE_UNMAPPED follows. */
CUresult ydUnmapChunk(CUdeviceptr address);
CUresult ydAwaitUnmapped(void);
CUresult ydDropReserve(void);
CUresult ydExportChunk(yd_export_ref *ref, CUdeviceptr address);
CUresult ydImportChunk(CUdeviceptr address, size_t size, const yd_export_ref *ref);

/* Gives the stream work that does nothing. */
CUresult ydMarkStream(CUstream stream);
/* Pushes `sequence` once the stream's present work is done, unless the stream is capturing. */
CUresult ydWatchStream(CUstream stream, uint64_t sequence);

/* ---- Moves */

/* No call follows until the worker says so; see MOVE_HOLD_CALLS in wire/frame.h. */
CUresult ydPause(uint64_t attempt);
/* Loads a kernel's library into the current context, as its first launch does. Only journals hold this call. */
CUresult ydLoadKernel(CUkernel kernel);
/* Has the current context make its kernels' heap, at that address if it can. Only journals hold this call. */
CUresult ydMakeHeap(CUdeviceptr address);

/* ---- Profiles. The records are those of profile/record.h. */

enum yd_timing { YD_TIMING_NONE, YD_TIMING_EVENTS, YD_TIMING_CUPTI };

/* From now on the worker times the work of the calls whose frames have FRAME_TAGGED. `method` is a yd_timing. */
CUresult ydStartTiming(unsigned *method);
/* Makes records of the work that has finished. Gives the size of all that wait to be read, and how much work has gone
 * without one since the last call. With `last`, timing stops. */
CUresult ydGatherRecords(int last, uint64_t *size, uint64_t *dropped);
/* Takes the first `size` bytes of those, and reads the worker's clock. */
CUresult ydReadRecords(void *records, size_t size, uint64_t *now);
