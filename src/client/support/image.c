#include "client/support/image.h"

#include "wire/bundle.h"
#include "wire/frame.h"

#include <elf.h>
#include <sys/param.h>

#define FATBIN_MAGIC 0xba55ed50U

struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

/* Saturates, so that no sum of an image's own numbers wraps. */
static size_t end_of(uint64_t offset, uint64_t size)
{
    return offset > FRAME_LIMIT || size > FRAME_LIMIT ? SIZE_MAX : offset + size;
}

static size_t elf_extent(const uint8_t *image, size_t limit)
{
    Elf64_Ehdr header;
    if (limit < sizeof header)
        return SIZE_MAX;
    memcpy(&header, image, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || (header.e_shnum && header.e_shentsize != sizeof(Elf64_Shdr)))
        return SIZE_MAX;
    size_t extent = MAX(end_of(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)),
                        end_of(header.e_phoff, (size_t)header.e_phnum * header.e_phentsize));
    for (unsigned i = 0; extent <= limit && i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, image + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type != SHT_NOBITS)
            extent = MAX(extent, end_of(section.sh_offset, section.sh_size));
    }
    return MAX(extent, sizeof header);
}

static bool starts_with(const void *image, uint32_t magic)
{
    /* strncmp stops at the end of PTX text that is shorter than the magic number, which has no zero byte. */
    return strncmp(image, (const char *)&magic, sizeof magic) == 0;
}

static size_t extent_of(const void *image, size_t limit)
{
    if (strncmp(image, ELFMAG, SELFMAG) == 0)
        return elf_extent(image, limit);
    /* A wrapper is refused here: it holds pointers, which mean nothing in a file or on the server. */
    if (starts_with(image, WRAPPER_MAGIC))
        return SIZE_MAX;
    if (!starts_with(image, FATBIN_MAGIC))
        return strlen(image);
    struct fatbin_header header;
    if (limit < sizeof header)
        return SIZE_MAX;
    memcpy(&header, image, sizeof header);
    return header.header_size < sizeof header ? SIZE_MAX : end_of(header.header_size, header.size);
}

static CUresult add_part(const void *image, size_t limit, struct buffer *out)
{
    struct bundle_part part = {image ? extent_of(image, limit) : SIZE_MAX, 0};
    if (part.size > limit || out->size > FRAME_LIMIT)
        return CUDA_ERROR_INVALID_IMAGE;
    buffer_append(out, &part, sizeof part);
    buffer_append(out, image, part.size);
    buffer_append(out, "", 1);
    buffer_align(out, BUNDLE_ALIGNMENT);
    return out->failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult image_bundle(const void *image, size_t size, struct buffer *out)
{
    struct fatbin_wrapper wrapper = {.image = image};
    if (!size && starts_with(image, WRAPPER_MAGIC))
        memcpy(&wrapper, image, sizeof wrapper);
    const void *const *prelinked = wrapper.version == 2 ? wrapper.prelinked : NULL;
    struct bundle bundle = {wrapper.version, 1};
    while (prelinked && prelinked[bundle.parts - 1])
        bundle.parts++;
    buffer_append(out, &bundle, sizeof bundle);
    if (!wrapper.image)
        return CUDA_ERROR_INVALID_IMAGE;
    CUresult result = add_part(wrapper.image, size ? size : FRAME_LIMIT, out);
    for (; !result && prelinked && *prelinked; prelinked++)
        result = add_part(*prelinked, FRAME_LIMIT, out);
    return result;
}
