#include "mirror/mirror.h"

#include <emmintrin.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Whole lines are read and whole words swapped, at the edges of a region too, while other threads write. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

enum {
    PAGE = 4096,
    STRETCH = 1024,
    SMALL_REGION = 64 << 10,
    PART_LINES = 16 << 10,
    COPY_SIZE = 256 << 10,
    /* Protecting a block again takes about as long as comparing this many pages. It is done when that many have been
     * compared in vain, so at most half of the time goes to either. */
    PROTECT_AFTER_PAGES = 2048,
    MOST_FAILURES = 10,
};

struct region *mirror_add(struct mirror *mirror, struct span span, unsigned flags)
{
    if (flags & REGION_FOREIGN && !mirror->copy && !(mirror->copy = aligned_alloc(LINE_SIZE, COPY_SIZE)))
        return NULL;
    struct region *region = spans_find(&mirror->regions, span.start, span.size) ? NULL : region_create(span, flags);
    if (region && !spans_add(&mirror->regions, &region->span)) {
        region_destroy(region);
        return NULL;
    }
    mirror->foreign_count += region && flags & REGION_FOREIGN;
    mirror->large_count += region && span.size > SMALL_REGION;
    return region;
}

void mirror_remove(struct mirror *mirror, uint64_t address)
{
    struct region *region = mirror_find(mirror, address);
    if (!region)
        return;
    mirror->foreign_count -= (region->flags & REGION_FOREIGN) != 0;
    mirror->large_count -= region->span.size > SMALL_REGION;
    spans_remove(&mirror->regions, &region->span);
    region_destroy(region);
}

/* Reads through the kernel, which stops at an unmapped page where a load would crash. Returns how many bytes it read,
 * or a negative errno if the call itself is denied. */
static ssize_t read_foreign(void *to, uint64_t from, size_t size)
{
    struct iovec local = {to, size}, remote = {(void *)from, size};
    ssize_t got = syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0);
    return got >= 0 ? got : errno == EFAULT ? 0 : -errno;
}

/* ---- Scanning */

struct scan {
    struct mirror *mirror;
    struct region *region;
    bool changed;
};

UNCHECKED static bool compare_line(struct scan *scan, uint64_t address, const uint8_t *bytes)
{
    __m128i now[4], *twin = (__m128i *)region_twin(scan->region, address), difference = _mm_setzero_si128();
    for (int i = 0; i < 4; i++) {
        now[i] = *(const volatile __m128i *)(bytes + 16L * i);
        difference = _mm_or_si128(difference, _mm_xor_si128(now[i], twin[i]));
    }
    if (_mm_movemask_epi8(_mm_cmpeq_epi8(difference, _mm_setzero_si128())) == 0xffff)
        return false;
    uint64_t same = 0;
    for (int i = 0; i < 4; i++)
        same |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(now[i], twin[i])) << 16 * i;
    uint64_t changed = ~same & region_mask(scan->region->span, address);
    struct line *line = changed ? lines_extend(&scan->mirror->found, 1) : NULL;
    if (!line)
        return false;
    line->address = address;
    line->changed = changed;
    for (int i = 0; i < 4; i++)
        ((__m128i *)line->bytes)[i] = twin[i] = now[i];
    return true;
}

/* A function with clones cannot be hidden from the sanitizers. */
#if defined __SANITIZE_THREAD__ || defined __SANITIZE_ADDRESS__
#define VECTORISED UNCHECKED
#else
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#endif

/* Most of a region is unchanged, and a test with one branch finds that several times as fast as line by line. */
VECTORISED static bool stretch_is_unchanged(const uint8_t *bytes, const uint8_t *twin)
{
    typedef uint64_t words __attribute__((vector_size(32), aligned(1), may_alias));
    words difference = {0};
#pragma GCC unroll 8
    for (size_t at = 0; at < STRETCH; at += sizeof(words))
        difference |= *(const words *)(bytes + at) ^ *(const words *)(twin + at);
    return !(difference[0] | difference[1] | difference[2] | difference[3]);
}

/* `bytes` holds what the part holds now: that part itself, or a copy. Returns how many lines had changed. */
UNCHECKED static size_t compare(struct scan *scan, struct span part, const uint8_t *bytes)
{
    struct mirror *mirror = scan->mirror;
    uint64_t start = MAX(part.start, scan->region->lines.start);
    uint64_t end = MIN(span_end(&part), span_end(&scan->region->lines));
    size_t count = 0;
    for (uint64_t address = start; address < end; address += LINE_SIZE) {
        const uint8_t *now = bytes + (address - part.start);
        if (address % STRETCH == 0 && end - address >= STRETCH &&
            stretch_is_unchanged(now, region_twin(scan->region, address))) {
            address += STRETCH - LINE_SIZE;
            continue;
        }
        if (!compare_line(scan, address, now))
            continue;
        count++;
        if (mirror->found.count >= PART_LINES && !mirror->others_stopped)
            mirror->send_part(mirror);
    }
    scan->changed |= count != 0;
    return count;
}

static size_t compare_in_place(struct scan *scan, uint64_t start, uint64_t end)
{
    return start < end ? compare(scan, (struct span){start, end - start}, (const uint8_t *)start) : 0;
}

static void compare_foreign(struct scan *scan)
{
    uint64_t end = span_end(&scan->region->lines);
    for (uint64_t at = scan->region->lines.start; at < end;) {
        ssize_t got = read_foreign(scan->mirror->copy, at, MIN(COPY_SIZE, end - at));
        if (got < 0) {
            compare_in_place(scan, at, end);
            return;
        }
        compare(scan, (struct span){at, got}, scan->mirror->copy);
        at = got ? at + got : round_up(at + 1, PAGE);
    }
}

static void compare_written(void *user, struct span run)
{
    struct scan *scan = user;
    for (uint64_t page = run.start; page < MIN(span_end(&run), span_end(&scan->region->lines)); page += PAGE)
        region_block(scan->region, page)->idle_pages += compare_in_place(scan, page, page + PAGE) == 0;
}

/* A written page stays written, and is compared by every scan, until its block is protected again. */
static void protect_idle_blocks(struct scan *scan, struct span blocks)
{
    for (uint64_t at = blocks.start; at < span_end(&blocks); at += BLOCK_SIZE) {
        struct block *block = region_block(scan->region, at);
        if (block->idle_pages < (uint32_t)PROTECT_AFTER_PAGES << block->failures)
            continue;
        block->idle_pages = 0;
        block->failures = userfault_protect_if_unreferenced(at) ? 0 : MIN(block->failures + 1, MOST_FAILURES);
        compare_in_place(scan, at, at + BLOCK_SIZE);
    }
}

static void compare_blocks(struct scan *scan, struct span blocks)
{
    if (!(scan->region->flags & REGION_TRACKED) || userfault_visit_written(blocks, compare_written, scan) < 0)
        compare_in_place(scan, blocks.start, span_end(&blocks));
    else if (!scan->mirror->others_stopped)
        protect_idle_blocks(scan, blocks);
}

bool mirror_scan_region(struct mirror *mirror, struct region *region)
{
    struct scan scan = {mirror, region, false};
    uint64_t done = region->lines.start, end = span_end(&region->core);
    if (region->flags & REGION_FOREIGN) {
        compare_foreign(&scan);
        return scan.changed;
    }
    if (region->core.size) {
        compare_in_place(&scan, done, region->core.start);
        for (uint64_t at = region->core.start; at < end; at += BLOCK_SIZE) {
            uint64_t first = at;
            while (at < end && region_block(region, at)->state == BLOCK_PRESENT)
                at += BLOCK_SIZE;
            if (at > first)
                compare_blocks(&scan, (struct span){first, at - first});
        }
        done = end;
    }
    compare_in_place(&scan, done, span_end(&region->lines));
    return scan.changed;
}

bool mirror_scan_copy(struct mirror *mirror, struct region *region, struct span part, const uint8_t *bytes)
{
    return compare(&(struct scan){mirror, region, false}, part, bytes) != 0;
}

bool mirror_scan(struct mirror *mirror, enum mirror_scope scope)
{
    bool changed = false;
    for (size_t i = 0; i < spans_count(&mirror->regions); i++) {
        struct region *region = spans_at(&mirror->regions, i);
        if ((scope == MIRROR_ALL || !(region->flags & REGION_BORROWED)) &&
            (scope != MIRROR_SMALL || region->span.size <= SMALL_REGION))
            changed |= mirror_scan_region(mirror, region);
    }
    return changed;
}

/* ---- Applying */

/* Widens a bit for each byte to a mask of those bytes. */
static uint64_t byte_mask(uint8_t bits)
{
    uint64_t spread = bits * 0x0101010101010101ULL & 0x8040201008040201ULL;
    return ((spread + 0x7f7f7f7f7f7f7f7fULL) >> 7 & 0x0101010101010101ULL) * 0xff;
}

UNCHECKED void mirror_apply_to_twin(struct region *region, const struct line *line)
{
    uint64_t *twin = (uint64_t *)region_twin(region, line_address(line));
    const uint64_t *value = (const uint64_t *)line->bytes;
    for (uint64_t changed = line->changed & region_mask(region->span, line_address(line)); changed; changed >>= 8) {
        uint64_t mask = byte_mask(changed);
        *twin = (*twin & ~mask) | (*value++ & mask);
        twin++;
    }
}

/* Each word changes at once, so a flag is never seen half written and a neighbour's write is never undone. */
UNCHECKED static uint64_t apply_line(struct region *region, const struct line *line)
{
    uint64_t *word = (uint64_t *)line_address(line), conflict = 0;
    const uint64_t *twin = (const uint64_t *)region_twin(region, (uint64_t)word),
                   *value = (const uint64_t *)line->bytes;
    for (uint64_t changed = line->changed & region_mask(region->span, (uint64_t)word); changed; changed >>= 8) {
        uint64_t mask = byte_mask(changed), old = __atomic_load_n(word, __ATOMIC_RELAXED);
        while (mask && !__atomic_compare_exchange_n(word, &old, (old & ~mask) | (*value & mask), true, __ATOMIC_RELEASE,
                                                    __ATOMIC_RELAXED))
            continue;
        if ((old ^ *twin) & mask)
            conflict = (uint64_t)word + __builtin_ctzll((old ^ *twin) & mask) / 8;
        word++, twin++, value++;
    }
    mirror_apply_to_twin(region, line);
    return conflict;
}

/* `mapped` remembers a page that is known to be. */
static bool can_store(struct mirror *mirror, struct region *region, uint64_t address, uint64_t *mapped)
{
    struct block *block = region_block(region, address);
    if (block && region->flags & REGION_PAGED)
        mirror->rewritten |= ++block->received >= REWRITTEN_LINES;
    if (!(region->flags & REGION_FOREIGN))
        return !block || block->state == BLOCK_PRESENT;
    if (*mapped != round_down(address, PAGE) && read_foreign(&(uint8_t){0}, address, 1) != 0)
        *mapped = round_down(address, PAGE);
    return *mapped == round_down(address, PAGE);
}

uint64_t mirror_apply(struct mirror *mirror, const struct line *lines, size_t count)
{
    uint64_t conflict = 0, mapped = 0;
    for (const struct line *line = lines; line < lines + count; line++) {
        /* Several regions may share a line. */
        uint64_t at = line_address(line), end = at + LINE_SIZE;
        for (struct region *region; at < end && (region = spans_find(&mirror->regions, at, end - at));
             at = span_end(&region->span)) {
            uint64_t found = can_store(mirror, region, line_address(line), &mapped) ? apply_line(region, line) : 0;
            conflict = conflict ? conflict : found;
        }
    }
    return conflict;
}
