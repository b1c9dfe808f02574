#include "ptx/compile/compile.h"

#include "base/compat.h"
#include "base/log.h"
#include "ptx/compile/cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define EMBED(name, path)                                                                                              \
    __asm__(".pushsection .rodata\n.hidden " #name "\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection");        \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(ptx_prelude, PTX_PRELUDE_PATH);
EMBED(ptx_translator_hashes, PTX_HASHES_PATH);

/* Larger kernels get -O1: the compiler's time grows faster than a kernel's size, and PTX has been optimised once
 * already. */
enum { MAX_INSTRUCTIONS_FOR_O2 = 1500 };

static const char *const flags[] = {
    "-march=native",
    "-fno-tree-slp-vectorize",
    "-fopenmp-simd",
    "-shared",
    "-fPIC",
    "-pipe",
    "-w",
    "-s",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-delete-null-pointer-checks",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-x",
    "c",
    "-",
    "-lm",
};
enum { FLAG_COUNT = sizeof flags / sizeof *flags };

static const char *optimization(const struct translation *translation)
{
    return translation->instruction_count <= MAX_INSTRUCTIONS_FOR_O2 ? "-O2" : "-O1";
}

/* A home folder may be shared by machines with different processors, and -march=native code runs on one kind. */
static void hash_processor(struct sha256_ctx *hash)
{
    unsigned long features[8] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
#ifdef __x86_64__
    unsigned words[4] = {0};
    __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
    features[2] = words[0];
    features[3] = words[2];
    __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]);
    features[4] = words[1];
    features[5] = words[2];
    features[6] = words[3];
#endif
    sha256_update(hash, sizeof features, (const uint8_t *)features);
}

static void hash_text(struct sha256_ctx *hash, const char *text)
{
    sha256_update(hash, strlen(text) + 1, (const uint8_t *)text);
}

static void begin_hash(struct sha256_ctx *hash)
{
    sha256_init(hash);
    hash_processor(hash);
    for (size_t i = 0; i < FLAG_COUNT; i++)
        hash_text(hash, flags[i]);
    hash_text(hash, ptx_prelude);
}

static void name_by_hash(struct sha256_ctx *hash, const struct cache *cache, char path[PATH_MAX])
{
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[2 * SHA256_DIGEST_SIZE + 1] = {0};
    sha256_digest(hash, sizeof digest, digest);
    base16_encode_update(hex, sizeof digest, digest);
    (void)snprintf(path, PATH_MAX, "%s/%s.so", cache->folder, hex);
}

static void name_by_source(const struct translation *translation, const struct cache *cache, char path[PATH_MAX])
{
    struct sha256_ctx hash;
    begin_hash(&hash);
    hash_text(&hash, optimization(translation));
    hash_text(&hash, translation->source.bytes);
    name_by_hash(&hash, cache, path);
}

static void name_by_id(const struct kernel_id *id, const struct cache *cache, char path[PATH_MAX])
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof *id, (const uint8_t *)id);
    name_by_hash(&hash, cache, path);
}

void compile_hash_module(const char *ptx, uint8_t digest[SHA256_DIGEST_SIZE])
{
    struct sha256_ctx hash;
    begin_hash(&hash);
    hash_text(&hash, ptx_translator_hashes);
    hash_text(&hash, ptx);
    sha256_digest(&hash, SHA256_DIGEST_SIZE, digest);
}

static void close_in_child(int fd, void *actions)
{
    posix_spawn_file_actions_addclose(actions, fd);
}

/* Returns 0 or an errno. The compiler gets no signal settings and no descriptors of ours. */
static int spawn(const char *const *arguments, int input, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    compat_each_descriptor(STDERR_FILENO + 1, close_in_child, &actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    int failure = posix_spawnp(pid, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static CUresult run_compiler(const struct translation *translation, int source, int messages, const char *output,
                             struct ptx_error *error)
{
    const char *compiler = getenv("YONDER_CC");
    const char *arguments[FLAG_COUNT + 5] = {compiler && *compiler ? compiler : "cc", optimization(translation), "-o",
                                             output};
    memcpy(arguments + 4, flags, sizeof flags);
    pid_t pid;
    int failure = spawn(arguments, source, messages, &pid);
    if (failure)
        return ptx_error_set(
            error, CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
            "the CPU device needs a C compiler and cannot run \"%s\": %s. Install gcc, or name another "
            "in YONDER_CC.",
            arguments[0], strerror(failure));
    /* If the process ignores SIGCHLD, waitpid fails and this stays 0. A failed compilation then shows when the result
     * is loaded. */
    int status = 0;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (status == 0)
        return CUDA_SUCCESS;
    char output_text[300] = {0};
    for (ssize_t i = pread(messages, output_text, sizeof output_text - 1, 0); i-- > 0;)
        output_text[i] = output_text[i] == '\n' ? ' ' : output_text[i];
    return ptx_error_set(
        error, CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
        "the C compiler \"%s\" failed on a kernel. Check that it and the C library's development files "
        "are installed. It said: %s",
        arguments[0], output_text);
}

static CUresult compile(const struct translation *translation, const char *output, struct ptx_error *error)
{
    int source = memfd_create("kernel.c", MFD_CLOEXEC);
    int messages = memfd_create("compiler.log", MFD_CLOEXEC);
    CUresult result;
    if (source < 0 || messages < 0 || dprintf(source, "%s%s", ptx_prelude, translation->source.bytes) < 0 ||
        lseek(source, 0, SEEK_SET) != 0)
        result = ptx_error_set(error, CUDA_ERROR_OUT_OF_MEMORY, "cannot write a kernel's source: %s", strerror(errno));
    else
        result = run_compiler(translation, source, messages, output, error);
    close(source);
    close(messages);
    return result;
}

/* Other processes share the cache, so a file gets its name only once it is whole and on the disk. */
static CUresult add_to_cache(const struct translation *translation, const char *path, struct ptx_error *error)
{
    char partial[PATH_MAX + 8];
    (void)snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    int file = mkostemp(partial, O_CLOEXEC);
    if (file < 0)
        return ptx_error_set(error, CUDA_ERROR_OPERATING_SYSTEM, "cannot create %s: %s", partial, strerror(errno));
    close(file);
    CUresult result = compile(translation, partial, error);
    file = open(partial, O_RDONLY | O_CLOEXEC);
    if (result == CUDA_SUCCESS && (fdatasync(file) != 0 || rename(partial, path) != 0))
        result = ptx_error_set(error, CUDA_ERROR_OPERATING_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    close(file);
    unlink(partial);
    return result;
}

static void *open_cached(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library)
        utimensat(AT_FDCWD, path, NULL, 0); /* marks it as used, for cache_trim */
    return library;
}

void *compile_find_cached(const struct kernel_id *id)
{
    struct cache cache;
    if (cache_open(&cache) != 0)
        return NULL;
    char path[PATH_MAX];
    name_by_id(id, &cache, path);
    void *library = open_cached(path);
    cache_close(&cache);
    return library;
}

CUresult compile_translation(const struct translation *translation, const struct kernel_id *id, struct ptx_error *error,
                             void **library)
{
    struct cache cache;
    int failure = cache_open(&cache);
    if (failure)
        return ptx_error_set(error, CUDA_ERROR_OPERATING_SYSTEM,
                             "cannot create %s for compiled kernels: %s. Set XDG_CACHE_HOME to a folder of yours.",
                             cache.folder, strerror(-failure));
    char path[PATH_MAX], alias[PATH_MAX];
    name_by_source(translation, &cache, path);
    name_by_id(id, &cache, alias);
    CUresult result = CUDA_SUCCESS;
    if (!(*library = open_cached(path))) {
        log_debug("compiling a kernel of %zu instructions into %s", translation->instruction_count, path);
        cache_trim(&cache);
        result = add_to_cache(translation, path, error);
        if (result == CUDA_SUCCESS && !(*library = open_cached(path)))
            result = ptx_error_set(error, CUDA_ERROR_OPERATING_SYSTEM, "cannot load a compiled kernel: %s", dlerror());
    }
    unlink(cache.temporary ? path : alias);
    if (*library && !cache.temporary && link(path, alias) != 0)
        log_debug("cannot link %s: %s", alias, strerror(errno));
    cache_close(&cache);
    return result;
}
