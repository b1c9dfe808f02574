#include "ptx/parse/image.h"

#include "base/fatbin.h"
#include "ptx/common/limits.h"

#include <string.h>

#define WRAPPER_MAGIC "\xb1\x43\x62\x46"
#define ELF_MAGIC "\177ELF"

struct wrapper {
    uint32_t magic, version;
    const void *fatbin;
    const void *const *prelinked; /* version 2: the units that were linked into `fatbin`, null-ended */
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

static void append_entry(struct job *job, const struct fatbin_entry *entry, struct job_text *text)
{
    const char *payload = entry->payload;
    size_t size = entry->size;
    if (entry->compression) {
        char *plain = job_alloc(job, entry->plain_size);
        if (!fatbin_decompress(entry, plain, &size))
            damaged(job, "its PTX does not decompress");
        payload = plain;
    }
    job_append(job, text, payload, strnlen(payload, size));
}

static bool append_fatbin(struct job *job, const char *image, struct job_text *text)
{
    if (!image || !starts_with(image, FATBIN_MAGIC))
        damaged(job, "its wrapper points at something else");
    struct fatbin fatbin = fatbin_open(image, SIZE_MAX);
    struct fatbin_entry best = {0};
    for (struct fatbin_entry entry; fatbin_next(&fatbin, &entry);)
        if (entry.kind == FATBIN_PTX && (!best.payload || suits_better(entry.sm, best.sm)))
            best = entry;
    if (fatbin.damage)
        damaged(job, fatbin.damage);
    if (best.payload)
        append_entry(job, &best, text);
    return best.payload;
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
