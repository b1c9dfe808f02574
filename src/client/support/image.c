#include "client/support/image.h"

#include "wire/frame.h"

#include <elf.h>
#include <stdlib.h>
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

static void add_piece(struct image_pieces *pieces, const void *bytes, size_t size)
{
    pieces->each[pieces->count++] = (struct iovec){(void *)bytes, size};
    pieces->size += size;
}

static CUresult add_part(struct image_pieces *pieces, struct bundle_part *header, const void *image, size_t limit)
{
    static const uint8_t zeros[BUNDLE_ALIGNMENT];
    header->size = image ? extent_of(image, limit) : SIZE_MAX;
    if (header->size > limit || pieces->size > FRAME_LIMIT)
        return CUDA_ERROR_INVALID_IMAGE;
    add_piece(pieces, header, sizeof *header);
    add_piece(pieces, image, header->size);
    add_piece(pieces, zeros, BUNDLE_ALIGNMENT - header->size % BUNDLE_ALIGNMENT);
    return CUDA_SUCCESS;
}

CUresult image_pieces_init(struct image_pieces *pieces, const void *image, size_t size)
{
    enum { PIECES_IN_A_PART = 3 };
    struct fatbin_wrapper wrapper = {.image = image};
    if (!size && starts_with(image, WRAPPER_MAGIC))
        memcpy(&wrapper, image, sizeof wrapper);
    const void *const *prelinked = wrapper.version == 2 ? wrapper.prelinked : NULL;
    size_t parts = 1;
    while (prelinked && prelinked[parts - 1])
        parts++;
    *pieces = (struct image_pieces){.each = calloc(1 + PIECES_IN_A_PART * parts, sizeof(struct iovec)),
                                    .header = {wrapper.version, parts},
                                    .part_headers = calloc(parts, sizeof(struct bundle_part))};
    if (!pieces->each || !pieces->part_headers)
        return CUDA_ERROR_OUT_OF_MEMORY;
    add_piece(pieces, &pieces->header, sizeof pieces->header);
    CUresult result = add_part(pieces, pieces->part_headers, wrapper.image, size ? size : FRAME_LIMIT);
    for (size_t i = 1; !result && i < parts; i++)
        result = add_part(pieces, pieces->part_headers + i, prelinked[i - 1], FRAME_LIMIT);
    return result;
}

void image_pieces_fini(struct image_pieces *pieces)
{
    free(pieces->each);
    free(pieces->part_headers);
}

CUresult image_pieces_join(const struct image_pieces *pieces, struct buffer *out)
{
    uint8_t *at = buffer_extend(out, pieces->size);
    for (size_t i = 0; at && i < pieces->count; i++)
        at = mempcpy(at, pieces->each[i].iov_base, pieces->each[i].iov_len);
    return at ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
