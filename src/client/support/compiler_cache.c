#include "client/support/compiler_cache.h"

#include "base/log.h"
#include "base/options.h"
#include "base/os/filesystem.h"
#include "link/tls/tls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define BITCODE_MAGIC "BC\xc0\xde"

enum { PRODUCT_CODE = 1, PRODUCT_PTX = 2 };
enum { DIGEST_SIZE = 32, DEFAULT_SIZE = 1 << 30, PUTS_BETWEEN_TRIMS = 16 };

/* An entry's file holds its bytes, and then a digest of its name and of those. */
struct compiler_cache_key {
    uint8_t name[DIGEST_SIZE];
    char path[PATH_MAX];
};

bool compiler_cache_serves(const void *caller)
{
    Dl_info where;
    /* Some releases of cuDNN have a copy of NVRTC in them. */
    return dladdr(caller, &where) && (strncmp(basename(where.dli_fname), "libnvrtc", 8) == 0 ||
                                      strncmp(basename(where.dli_fname), "libcudnn", 8) == 0);
}

/* Each part goes in with its size, so that no two lists of parts give the same bytes. */
static bool digest(const struct iovec *parts, size_t count, uint8_t out[DIGEST_SIZE])
{
    EVP_MD_CTX *context = tls_init() == 0 ? EVP_MD_CTX_new() : NULL;
    bool sound = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (const struct iovec *part = parts; sound && part < parts + count; part++)
        sound = EVP_DigestUpdate(context, &part->iov_len, sizeof part->iov_len) &&
                EVP_DigestUpdate(context, part->iov_base, part->iov_len);
    sound = sound && EVP_DigestFinal_ex(context, out, NULL);
    EVP_MD_CTX_free(context);
    return sound;
}

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static bool find_path(struct compiler_cache_key *key)
{
    static const char *const places[][2] = {
        {"CUDA_CACHE_PATH", "yonder"}, {"XDG_CACHE_HOME", "yonder/nvrtc"}, {"HOME", ".cache/yonder/nvrtc"}};
    char name[2 * DIGEST_SIZE + 1];
    for (size_t i = 0; i < DIGEST_SIZE; i++)
        snprintf(name + 2 * i, 3, "%02x", key->name[i]);
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        if (variable(places[i][0]))
            return snprintf(key->path, PATH_MAX, "%s/%s/%s", variable(places[i][0]), places[i][1], name) < PATH_MAX;
    return false;
}

static bool is_disabled(void)
{
    return variable("CUDA_CACHE_DISABLE") && strcmp(variable("CUDA_CACHE_DISABLE"), "0") != 0;
}

CUresult compiler_cache_create_key(struct compiler_cache_key **out, int product, const void *input, unsigned size,
                                   const char *options, const char *host, const char *compiler, int architecture,
                                   uintptr_t is_specific)
{
    /* This thread's last question, if that was for PTX. */
    static _Thread_local struct {
        uint8_t input[DIGEST_SIZE], name[DIGEST_SIZE];
    } ptx;
    uint8_t own[DIGEST_SIZE], before[DIGEST_SIZE] = {0};
    bool is_known = is_specific <= 1 && options && host && compiler && size >= strlen(BITCODE_MAGIC) &&
                    memcmp(input, BITCODE_MAGIC, strlen(BITCODE_MAGIC)) == 0 && !is_disabled() &&
                    digest(&(struct iovec){(void *)input, size}, 1, own) &&
                    (product == PRODUCT_PTX || (product == PRODUCT_CODE && memcmp(own, ptx.input, sizeof own) == 0));
    if (product == PRODUCT_CODE)
        memcpy(before, ptx.name, sizeof before);
    memset(&ptx, 0, sizeof ptx);
    if (!is_known)
        return CUDA_ERROR_NOT_SUPPORTED;
    const struct iovec parts[] = {{&product, sizeof product},           {own, sizeof own},
                                  {(void *)options, strlen(options)},   {(void *)host, strlen(host)},
                                  {(void *)compiler, strlen(compiler)}, {&architecture, sizeof architecture},
                                  {&is_specific, sizeof is_specific},   {before, sizeof before}};
    struct compiler_cache_key *key = malloc(sizeof *key);
    if (!key || !digest(parts, sizeof parts / sizeof *parts, key->name) || !find_path(key)) {
        free(key);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (product == PRODUCT_PTX) {
        memcpy(ptx.input, own, sizeof own);
        memcpy(ptx.name, key->name, sizeof ptx.name);
    }
    *out = key;
    return CUDA_SUCCESS;
}

CUresult compiler_cache_destroy_key(struct compiler_cache_key *key)
{
    free(key);
    return CUDA_SUCCESS;
}

static bool seal(const struct compiler_cache_key *key, const void *bytes, size_t size, uint8_t out[DIGEST_SIZE])
{
    return digest((struct iovec[]){{(void *)key->name, DIGEST_SIZE}, {(void *)bytes, size}}, 2, out);
}

/* The bytes will run on the user's device, so another user's file is not taken. */
CUresult compiler_cache_get(const struct compiler_cache_key *key, int part, void **bytes, unsigned *size)
{
    int fd = part == 0 ? open(key->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return CUDA_ERROR_NOT_FOUND;
    struct stat about;
    bool is_own =
        fstat(fd, &about) == 0 && about.st_uid == geteuid() && about.st_size > DIGEST_SIZE && about.st_size < INT_MAX;
    size_t length = is_own ? (size_t)about.st_size - DIGEST_SIZE : 0;
    uint8_t *found = is_own ? malloc(length + DIGEST_SIZE) : NULL, expected[DIGEST_SIZE];
    bool is_whole = found && read(fd, found, length + DIGEST_SIZE) == about.st_size &&
                    seal(key, found, length, expected) && memcmp(found + length, expected, DIGEST_SIZE) == 0;
    if (is_whole)
        futimens(fd, NULL); /* the entries that were used least recently are removed first */
    close(fd);
    if (!is_whole) {
        free(found);
        return CUDA_ERROR_NOT_FOUND;
    }
    found[length] = '\0';
    *bytes = found;
    *size = (unsigned)length;
    log_debug("NVRTC finds %zu bytes in its cache.", length);
    return CUDA_SUCCESS;
}

static void trim(char *path)
{
    static atomic_uint puts;
    uint64_t limit;
    if (puts++ % PUTS_BETWEEN_TRIMS)
        return;
    if (!variable("CUDA_CACHE_MAXSIZE") || !option_parse_size(variable("CUDA_CACHE_MAXSIZE"), &limit))
        limit = DEFAULT_SIZE;
    *strrchr(path, '/') = '\0';
    filesystem_trim_cache(path, limit);
}

CUresult compiler_cache_put(const struct compiler_cache_key *key, int part, const void *bytes, unsigned size)
{
    char draft[PATH_MAX + 8];
    uint8_t sealed[DIGEST_SIZE];
    if (part != 0 || !seal(key, bytes, size, sealed))
        return CUDA_ERROR_NOT_SUPPORTED;
    snprintf(draft, sizeof draft, "%s.XXXXXX", key->path);
    filesystem_make_parents(draft);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) {
        log_debug("cannot add to NVRTC's cache, as \"%s\": %m.", key->path);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    bool written =
        writev(fd, (struct iovec[]){{(void *)bytes, size}, {sealed, DIGEST_SIZE}}, 2) == (ssize_t)size + DIGEST_SIZE;
    bool placed = close(fd) == 0 && written && rename(draft, key->path) == 0;
    if (!placed)
        unlink(draft);
    trim(draft);
    return placed ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult compiler_cache_free(void *bytes)
{
    free(bytes);
    return CUDA_SUCCESS;
}
