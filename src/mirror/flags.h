/* The words by which NCCL's kernel and its proxy thread pass the steps of one connection to each other.
 *
 * They lie at the start of two pages. The first word of each is a counter, which its writer raises after it has written
 * the other words. So a scan reads the counters first, and they are stored last. That keeps the only order on which
 * either side relies, and unlike an update of mirror.h it needs no thread or kernel to be stopped.
 *
 * The two sides never write the same 4 bytes at once. The caller locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FLAGS_PAGES = 2,
    FLAGS_PAGE_SIZE = 4096,
    FLAGS_SIZE = FLAGS_PAGES * FLAGS_PAGE_SIZE,
    FLAGS_PAGE_WORDS = 64, /* the rest of a page is padding */
    FLAGS_WORDS = FLAGS_PAGES * FLAGS_PAGE_WORDS,
};

struct flags {
    uint64_t address;           /* of the pages, a multiple of 8; or 0 for none */
    uint64_t twin[FLAGS_WORDS]; /* what the other end is known to hold; zeros at first */
};

enum flag_halves { FLAG_LOW = 1, FLAG_HIGH = 2, FLAG_BOTH = 3 };

/* As it crosses the link. */
struct flag_change {
    uint32_t word;
    uint32_t halves;
    uint64_t value;
};

/* Lists this side's writes since the last scan, in the order in which they are to be stored. Returns their number. */
size_t flags_scan(struct flags *flags, struct flag_change changes[FLAGS_WORDS]);

/* Stores the other end's changes, which take `size` bytes. Returns false if they are malformed. */
bool flags_apply(struct flags *flags, const struct flag_change *changes, size_t size);
