/* The undocumented tables that cudart and NVIDIA's libraries get from cuGetExportTable. */
#include "base/log.h"
#include "client/entry.h"
#include "client/nccl/plugin.h"
#include "client/private_unknown.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/session.h"
#include "client/support/compiler_cache.h"
#include "client/work/storage.h"
#include "client/work/stream.h"
#include "generated/client.h"
#include "wire/bundle.h"

#include <assert.h>
#include <dlfcn.h>
#include <nettle/hmac.h>
#include <nettle/md2.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum table_name {
    RUNTIME,
    ARRAYS,
    CURRENT,
    STORAGE,
    CHECKS,
    HANDSHAKE,
    IDS,
    HOPPER,
    MODULES,
    CUPTI,
    CACHE,
    TABLE_COUNT
};

enum { MOST_SLOTS = 99 };

static void *tables[TABLE_COUNT][MOST_SLOTS];

/* ---- cudart's handshake */

/* nvJPEG reaches the GPU's JPEG engines through libnvcuvid, and falls back to kernels in silence if it cannot. Like
 * each of NVIDIA's libraries it links its own cudart, which calls the handshake when the library is first used, so the
 * caller's address shows that nvJPEG is in use. */
static void warn_if_nvjpeg(const void *caller)
{
    static atomic_flag said;
    Dl_info where;
    if (dladdr(caller, &where) && strstr(where.dli_fname, "libnvjpeg") && !atomic_flag_test_and_set(&said))
        log_warn("nvJPEG cannot reach a remote GPU's JPEG engines and decodes with kernels, so pixels can differ "
                 "slightly from a local run's. For the same pixels everywhere, decode on the CPU.");
}

static CUresult handshake(unsigned version, uint64_t seconds, uint8_t out[16])
{
    warn_if_nvjpeg(__builtin_return_address(0));
    if (version % 10 < 2) {
        const uint64_t words[] = {version % 10 ? 0x1841181c03cb675c : 0x3341181c03cb675c, 0x8ed383aa1f4cd1e8};
        memcpy(out, words, sizeof words);
        return CUDA_SUCCESS;
    }
    static const uint8_t key[] = "\x14\x6a\xdd\xae\x53\xa9\xa7\x52\xaa\x08\x41\x36\x0b\xf5\x5a\x9f";
    struct md2_ctx outer, inner, state;
    hmac_set_key(&outer, &inner, &state, &nettle_md2, sizeof key - 1, key);
    struct {
        int driver_version;
        uint32_t version, process, thread;
        void *runtime_table, *handshake_table, *function;
        uint64_t seconds;
    } head = {0, version, getpid(), pthread_self(), tables[RUNTIME], tables[HANDSHAKE], handshake, seconds};
    client_cuDriverGetVersion(&head.driver_version);
    hmac_update(&state, &nettle_md2, sizeof head, (const uint8_t *)&head);
    for (CUdevice device = 0; device < device_count; device++) {
        struct {
            CUuuid uuid;
            int domain, bus, device;
        } identity;
        CUresult result = client_cuDeviceGetUuid_v2(&identity.uuid, device);
        if (result)
            return result;
        client_cuDeviceGetAttribute(&identity.domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device);
        client_cuDeviceGetAttribute(&identity.bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
        client_cuDeviceGetAttribute(&identity.device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device);
        hmac_update(&state, &nettle_md2, sizeof identity, (const uint8_t *)&identity);
    }
    hmac_digest(&outer, &inner, &state, &nettle_md2, MD2_DIGEST_SIZE, out);
    return CUDA_SUCCESS;
}

/* ---- The rest */

static CUresult primary_context(CUcontext *out, CUdevice device)
{
    const struct context *context = device_primary(device);
    if (!context)
        return session_ready ? CUDA_ERROR_INVALID_DEVICE : session_refusal();
    *out = context->handle;
    return CUDA_SUCCESS;
}

/* NVIDIA's driver accepts nvcc's wrapper around a fat binary when it loads a library, but not when it loads a
 * module. */
static const void *unwrap(const void *image)
{
    const struct fatbin_wrapper *wrapper = image;
    return wrapper && wrapper->magic == WRAPPER_MAGIC ? wrapper->image : image;
}

/* CUDA 11 loads its fat binaries through these, and not through cuLibraryLoadData. */
static CUresult load_module_with_options(CUmodule *module, const void *image, CUjit_option *options, void **values,
                                         unsigned count)
{
    return entry_leave("cuModuleLoadDataEx", client_cuModuleLoadDataEx(module, unwrap(image), count, options, values));
}

static CUresult load_module(CUmodule *module, const void *image)
{
    return load_module_with_options(module, image, NULL, NULL, 0);
}

static CUresult load_bare_module(const void *image, CUmodule *module, CUjit_option *options, void **values,
                                 unsigned count)
{
    return load_module_with_options(module, image, options, values, count);
}

static void long_array(void **out, size_t *count)
{
    static uint64_t array[1024];
    *out = array;
    *count = sizeof array / sizeof *array;
}

static void short_array(void **out, size_t *count)
{
    static uint64_t array[14];
    *out = array;
    *count = sizeof array / sizeof *array;
}

static CUresult write_zero(CUcontext context, int *out)
{
    (void)context;
    *out = 0;
    return CUDA_SUCCESS;
}

static int return_zero(void)
{
    return 0;
}

static CUresult context_id(CUcontext context, unsigned long long *out)
{
    *out = 0;
    return context ? entry_leave("cuCtxGetId", client_cuCtxGetId(context, out)) : CUDA_SUCCESS;
}

static CUresult stream_token(CUcontext context, CUstream stream, void **out)
{
    (void)context;
    *out = stream ? stream : CU_STREAM_LEGACY;
    return CUDA_SUCCESS;
}

static CUresult stream_id(CUcontext context, CUstream token, unsigned long long *out)
{
    (void)context;
    return entry_leave("cuStreamGetId", client_cuStreamGetId(stream_resolve(token, CU_STREAM_LEGACY), out));
}

static int visit_functions(CUcontext context, CUmodule module, int (*visit)(void *, CUfunction, const char *),
                           void *user)
{
    (void)context;
    unsigned count = 0;
    CUresult result = client_cuModuleGetFunctionCount(&count, module);
    CUfunction *functions = calloc(count + 1, sizeof(CUfunction));
    if (!result && count)
        result = functions ? client_cuModuleEnumerateFunctions(functions, count, module) : CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; !result && i < count; i++) {
        const char *name;
        result = client_cuFuncGetName(&name, functions[i]);
        if (!result)
            visit(user, functions[i], name);
    }
    free(functions);
    return entry_leave("cuModuleEnumerateFunctions", result) == CUDA_SUCCESS;
}

static const struct {
    uint8_t id[sizeof(CUuuid) + 1];
    size_t slots;
} layouts[TABLE_COUNT] = {
    [RUNTIME] = {"\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9", 13},
    [ARRAYS] = {"\xa0\x94\x79\x8c\x2e\x74\x2e\x74\x93\xf2\x08\x00\x20\x0c\x0a\x66", 7},
    [CURRENT] = {"\x42\xd8\x5a\x81\x23\xf6\xcb\x47\x82\x98\xf6\xe7\x8a\x3a\xec\xdc", 3},
    [STORAGE] = {"\xc6\x93\x33\x6e\x11\x21\xdf\x11\xa8\xc3\x68\xf3\x55\xd8\x95\x93", 4},
    [CHECKS] = {"\x26\x3e\x88\x60\x7c\xd2\x61\x43\x92\xf6\xbb\xd5\x00\x6d\xfa\x7e", 15},
    [HANDSHAKE] = {"\xd4\x08\x20\x55\xbd\xe6\x70\x4b\x8d\x34\xba\x12\x3c\x66\xe1\xf2", 3},
    [IDS] = {"\x21\x31\x8c\x60\x97\x14\x32\x48\x8c\xa6\x41\xff\x73\x24\xc8\xf2", 93},
    [HOPPER] = {"\x17\x34\xdc\x26\x80\x0d\x47\x45\x87\x26\xc0\xf1\xe7\xdd\x8b\xca", 17},
    [MODULES] = {"\x6e\x16\x3f\xbe\xb9\x58\x44\x4d\x83\x5c\xe1\x82\xaf\xf1\x99\x1e", MOST_SLOTS},
    /* CUPTI 13.5 looks here for a version of itself in the driver, and uses its own if the table is too short to have
     * one. With no table even cuptiGetVersion fails, and JAX then computes on the CPU. */
    [CUPTI] = {"\x7c\xb6\x3f\x9b\x9c\xa4\x8e\x42\xa4\x84\xbe\xb6\x6e\x6a\xed\x7f", 1},
    [CACHE] = {"\xda\x91\x51\xd3\x3a\xe6\xcc\x41\xa5\xc0\x4f\x26\xd5\x33\xe3\x28", 7},
};

/* The runtime asks for this when it starts, and does without it. */
#define OPTIONAL_TABLE "\xf8\xcf\xf9\x51\x21\x46\x8b\x4e\xb9\xe2\xfb\x46\x9e\x7c\x0d\xd9"

/* What NVIDIA's CUPTI asks for first, if cupti/redirect.h has not replaced it. Without it, its calls fail and the
 * program goes on. */
#define PROFILER_TABLE "\x2c\x8e\x0a\xd8\x07\x10\xab\x4e\x90\xdd\x54\x71\x9f\xe5\xf7\x4b"

/* ---- Slots whose meaning is not known. Each gets a function of its own, so that a call can be named. */

enum { STUBS = 256 };

static struct {
    enum table_name table;
    int slot;
} stub_slots[STUBS];

static CUresult unknown_slot(int stub, const void *caller)
{
    enum table_name table = stub_slots[stub].table;
    /* cuBLASLt calls these on Hopper, and gives the same results when they fail. */
    if (table != HOPPER)
        private_note_unknown(layouts[table].id, stub_slots[stub].slot, caller,
                             table == RUNTIME || table == ARRAYS || table == STORAGE || table == HANDSHAKE);
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* clang-format off */
#define SIXTEEN(X, high) \
    X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7) \
    X(high##8) X(high##9) X(high##a) X(high##b) X(high##c) X(high##d) X(high##e) X(high##f)
#define EACH_STUB(X) \
    SIXTEEN(X, 0x0) SIXTEEN(X, 0x1) SIXTEEN(X, 0x2) SIXTEEN(X, 0x3) SIXTEEN(X, 0x4) SIXTEEN(X, 0x5) \
    SIXTEEN(X, 0x6) SIXTEEN(X, 0x7) SIXTEEN(X, 0x8) SIXTEEN(X, 0x9) SIXTEEN(X, 0xa) SIXTEEN(X, 0xb) \
    SIXTEEN(X, 0xc) SIXTEEN(X, 0xd) SIXTEEN(X, 0xe) SIXTEEN(X, 0xf)
#define DEFINE_STUB(n) static CUresult stub_##n(void) { return unknown_slot(n, __builtin_return_address(0)); }
#define LIST_STUB(n) stub_##n,
EACH_STUB(DEFINE_STUB)
static CUresult (*const stubs[STUBS])(void) = {EACH_STUB(LIST_STUB)};
/* clang-format on */

static void fill_tables(void)
{
    int stub = 0;
    for (int table = 0; table < TABLE_COUNT; table++) {
        tables[table][0] = (void *)(layouts[table].slots * sizeof(void *));
        for (size_t slot = 1; slot < layouts[table].slots; slot++, stub++) {
            assert(stub < STUBS);
            stub_slots[stub].table = table;
            stub_slots[stub].slot = (int)slot;
            tables[table][slot] = stubs[stub];
        }
    }
    tables[RUNTIME][1] = load_module;
    tables[RUNTIME][2] = primary_context;
    tables[RUNTIME][6] = load_module_with_options;
    tables[RUNTIME][7] = return_zero;
    tables[RUNTIME][8] = load_bare_module;
    tables[RUNTIME][12] = return_zero;
    tables[ARRAYS][2] = long_array;
    tables[ARRAYS][6] = short_array;
    tables[CURRENT][2] = client_cuCtxGetCurrent;
    tables[STORAGE][0] = storage_put;
    tables[STORAGE][1] = storage_delete;
    tables[STORAGE][2] = storage_get;
    tables[CHECKS][2] = write_zero;
    tables[CHECKS][3] = return_zero;
    tables[HANDSHAKE][1] = handshake;
    tables[IDS][4] = context_id;
    tables[IDS][39] = stream_id;
    tables[IDS][51] = stream_token;
    tables[MODULES][7] = visit_functions;
    tables[CACHE][1] = compiler_cache_create_key;
    tables[CACHE][2] = compiler_cache_destroy_key;
    tables[CACHE][3] = compiler_cache_get;
    tables[CACHE][4] = compiler_cache_put;
    tables[CACHE][6] = compiler_cache_free;
}

CUresult client_cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId, const void *caller)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!ppExportTable || !pExportTableId)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, fill_tables);
    for (int table = 0; table < TABLE_COUNT; table++) {
        if (memcmp(pExportTableId, layouts[table].id, sizeof(CUuuid)) == 0) {
            /* The other libraries that ask for the cache do without it. */
            *ppExportTable = table != CACHE || compiler_cache_serves(caller) ? tables[table] : NULL;
            return *ppExportTable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
        }
    }
    *ppExportTable = memcmp(pExportTableId, NCCL_NETWORK_TABLE, sizeof(CUuuid)) == 0 ? &nccl_plugin : NULL;
    if (*ppExportTable)
        return CUDA_SUCCESS;
    if (memcmp(pExportTableId, OPTIONAL_TABLE, sizeof(CUuuid)) == 0)
        return CUDA_ERROR_INVALID_VALUE;
    static atomic_flag said;
    if (memcmp(pExportTableId, PROFILER_TABLE, sizeof(CUuuid)) != 0)
        private_note_unknown((const uint8_t *)pExportTableId, -1, caller, !context_next_active(&(uint32_t){0}));
    else if (!atomic_flag_test_and_set(&said))
        log_warn("a profiler has called CUPTI before Yonder could answer for it, so it records no device activity. "
                 "Load CUPTI before CUDA starts and call it afterwards, or use \"yonder run --profile\".");
    return CUDA_ERROR_INVALID_VALUE;
}
