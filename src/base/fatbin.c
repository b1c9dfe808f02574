#include "base/fatbin.h"

#include <lz4.h>
#include <string.h>
#include <zstd.h>

enum { FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000, PLAIN_LIMIT = 1 << 30 };

struct file_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entry_bytes;
};

struct entry_header {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t padded_bytes;
    uint32_t compressed_bytes, unused1[2], sm, unused2[2];
    uint64_t flags, unused3, plain_bytes;
};

struct fatbin fatbin_open(const char *image, size_t size)
{
    struct file_header header = {0};
    if (size >= sizeof header)
        memcpy(&header, image, sizeof header);
    if (header.header_bytes < sizeof header)
        return (struct fatbin){.damage = "its header is too short"};
    if (header.header_bytes > size || header.entry_bytes > size - header.header_bytes)
        return (struct fatbin){.damage = "it is cut short"};
    return (struct fatbin){image + header.header_bytes, header.entry_bytes, NULL};
}

bool fatbin_next(struct fatbin *fatbin, struct fatbin_entry *out)
{
    struct entry_header header;
    if (fatbin->damage || fatbin->left < sizeof header)
        return false;
    memcpy(&header, fatbin->next, sizeof header);
    unsigned compression = header.flags & (FLAG_LZ4 | FLAG_ZSTD);
    if (header.header_bytes < sizeof header || header.header_bytes > fatbin->left ||
        header.padded_bytes > fatbin->left - header.header_bytes)
        fatbin->damage = "an entry runs past its end";
    else if (compression && (header.compressed_bytes > header.padded_bytes || header.plain_bytes > PLAIN_LIMIT))
        fatbin->damage = "a compressed entry has an impossible size";
    if (fatbin->damage)
        return false;
    *out = (struct fatbin_entry){.kind = header.kind,
                                 .sm = header.sm,
                                 .compression = compression,
                                 .payload = fatbin->next + header.header_bytes,
                                 .size = compression ? header.compressed_bytes : header.padded_bytes,
                                 .plain_size = compression ? header.plain_bytes : 0};
    fatbin->next += header.header_bytes + header.padded_bytes;
    fatbin->left -= header.header_bytes + header.padded_bytes;
    return true;
}

/* Both libraries' errors are negative numbers. */
bool fatbin_decompress(const struct fatbin_entry *entry, char *plain, size_t *size)
{
    *size = entry->compression & FLAG_ZSTD
                ? ZSTD_decompress(plain, entry->plain_size, entry->payload, entry->size)
                : (size_t)LZ4_decompress_safe(entry->payload, plain, (int)entry->size, (int)entry->plain_size);
    return *size <= entry->plain_size;
}
