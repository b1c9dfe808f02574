#include "ptx/parse/image.h"

#include "ptx/common/limits.h"

#include <lz4.h>
#include <string.h>
#include <zstd.h>

#define WRAPPER_MAGIC "\xb1\x43\x62\x46"
#define FATBIN_MAGIC "\x50\xed\x55\xba"
#define ELF_MAGIC "\177ELF"

enum { KIND_PTX = 1, FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000, MAX_PTX_BYTES = 1 << 30 };

struct wrapper {
    uint32_t magic, version;
    const void *fatbin;
    const void *const *prelinked; /* version 2: the units that were linked into `fatbin`, null-ended */
};

struct fatbin {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entry_bytes;
};

struct entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t padded_bytes;
    uint32_t compressed_bytes, unused1[2], sm, unused2[2];
    uint64_t flags, unused3, plain_bytes;
};

/* Stops at the first difference, so that a text shorter than the magic is not overrun. */
static bool starts_with(const void *image, const char *magic)
{
    return strncmp(image, magic, 4) == 0;
}

static _Noreturn void damaged(struct job *job, const char *what)
{
    job_fail(job, CUDA_ERROR_INVALID_IMAGE, "the fat binary is damaged: %s. Rebuild the program.", what);
}

/* Whether PTX for `sm` is a better choice than PTX for `other`. The best is the newest that the device's compute
 * capability covers. If there is none, it is the oldest, which is the most likely to run. */
static bool suits_better(uint32_t sm, uint32_t other)
{
    return sm <= PTX_DEVICE_SM ? other > PTX_DEVICE_SM || sm > other : sm < other;
}

static void append_entry(struct job *job, const struct entry *entry, const char *payload, struct job_text *text)
{
    size_t size = entry->padded_bytes;
    if (entry->flags & (FLAG_LZ4 | FLAG_ZSTD)) {
        if (entry->compressed_bytes > entry->padded_bytes || entry->plain_bytes > MAX_PTX_BYTES)
            damaged(job, "its compressed PTX has an impossible size");
        char *plain = job_alloc(job, entry->plain_bytes);
        if (entry->flags & FLAG_ZSTD)
            size = ZSTD_decompress(plain, entry->plain_bytes, payload, entry->compressed_bytes);
        else
            size = (size_t)LZ4_decompress_safe(payload, plain, (int)entry->compressed_bytes, (int)entry->plain_bytes);
        if (size > entry->plain_bytes) /* both libraries' errors are negative numbers */
            damaged(job, "its PTX does not decompress");
        payload = plain;
    }
    job_append(job, text, payload, strnlen(payload, size));
}

static bool append_fatbin(struct job *job, const char *image, struct job_text *text)
{
    if (!image || !starts_with(image, FATBIN_MAGIC))
        damaged(job, "its wrapper points at something else");
    struct fatbin header;
    memcpy(&header, image, sizeof header);
    if (header.header_bytes < sizeof header)
        damaged(job, "its header is too short");

    struct entry best = {0};
    const char *payload = NULL;
    const char *next = image + header.header_bytes;
    for (uint64_t left = header.entry_bytes; left >= sizeof best;) {
        struct entry entry;
        memcpy(&entry, next, sizeof entry);
        if (entry.header_bytes < sizeof entry || entry.header_bytes > left ||
            entry.padded_bytes > left - entry.header_bytes)
            damaged(job, "an entry runs past its end");
        if (entry.kind == KIND_PTX && (!payload || suits_better(entry.sm, best.sm))) {
            best = entry;
            payload = next + entry.header_bytes;
        }
        next += entry.header_bytes + entry.padded_bytes;
        left -= entry.header_bytes + entry.padded_bytes;
    }
    if (payload)
        append_entry(job, &best, payload, text);
    return payload;
}

static bool append_wrapped(struct job *job, const void *image, struct job_text *text)
{
    struct wrapper wrapper;
    memcpy(&wrapper, image, sizeof wrapper);
    if (append_fatbin(job, wrapper.fatbin, text))
        return true;
    bool found = false;
    if (wrapper.version == 2 && wrapper.prelinked)
        for (const void *const *unit = wrapper.prelinked; *unit; unit++)
            found |= append_fatbin(job, *unit, text);
    return found;
}

void image_append_ptx(struct job *job, const void *image, struct job_text *text)
{
    bool found = true;
    if (starts_with(image, WRAPPER_MAGIC))
        found = append_wrapped(job, image, text);
    else if (starts_with(image, FATBIN_MAGIC))
        found = append_fatbin(job, image, text);
    else if (starts_with(image, ELF_MAGIC))
        found = false;
    else
        job_append(job, text, image, strlen(image));
    if (!found)
        job_fail(
            job, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "this code holds no PTX, which is all that the CPU device runs. Rebuild it with nvcc -arch=compute_%d, "
            "or use a real GPU (cuBLAS, cuDNN and PyTorch need one). For CuPy, set CUPY_COMPILE_WITH_PTX=1.",
            PTX_DEVICE_SM);
}
