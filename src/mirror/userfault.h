/* What Linux's userfaultfd does for the mirror: it tells which pages were written, and lets a thread of ours supply
 * pages on first use. No signal is involved, and system calls that write memory are seen too. Functions return a
 * negative errno. */
#pragma once

#include "base/spans.h"

/* A huge page: the unit in which memory is tracked and paged. */
enum { BLOCK_SIZE = 2 << 20 };

enum userfault_level {
    USERFAULT_NONE,     /* Linux before 6.7, or userfaultfd is denied, as in Docker */
    USERFAULT_TRACKING, /* it is allowed for faults in user mode only, as for most users */
    USERFAULT_PAGING,   /* system calls can wait for a page too, which takes privilege */
};

/* The first call opens the descriptors. The other functions need a level above none. */
enum userfault_level userfault_level(void);

/* For private anonymous memory. Every page counts as written until it is protected. With `paged`, whoever touches a
 * page that is not there waits until userfault_fill has supplied it. */
int userfault_watch(struct span pages, bool paged);
void userfault_unwatch(struct span pages);

/* A protected page counts as written again from the next write to it. That holds for the processor's writes, and for
 * input that starts later, but not for a device or another process that has already been given the page. So this is
 * only for memory whose address the program does not know yet. */
int userfault_protect(struct span pages);

/* Protects a block, but only if the kernel can show that nothing holds a reference to any of its pages. Either way, it
 * forgets which of them were written before. */
bool userfault_protect_if_unreferenced(uint64_t block);

/* Visits the runs of pages that count as written. */
int userfault_visit_written(struct span pages, void (*visit)(void *user, struct span run), void *user);

/* Blocks until some thread waits for a page, and returns its address. Returns 0 if that fails. */
uint64_t userfault_await_fault(void);

/* Supplies protected pages, and wakes those who wait for them. */
int userfault_fill(struct span pages, const void *bytes);
int userfault_fill_written(struct span pages, const void *bytes); /* the same, unprotected */
void userfault_wake(struct span pages);

/* Makes the pages present, and this process's alone, without changing them. */
bool userfault_populate(struct span pages);

/* Takes a populated block out of its place, at one instant for each page, and gives its bytes to `visit`. Fails, and
 * leaves it in place, if anything holds a reference to one of its pages. One thread at a time. */
bool userfault_evict(uint64_t block, void (*visit)(void *user, const uint8_t *bytes), void *user);
