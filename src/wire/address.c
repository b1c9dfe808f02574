#include "wire/address.h"

#include <sys/param.h>

bool address_open(struct span span)
{
    /* address_close keeps the partly covered pages at a span's edges, so this span may hold stale ones. Drop them. */
    address_close(span);
    struct span pages = address_pages(span);
    if (mprotect((void *)pages.start, pages.size, PROT_READ | PROT_WRITE) < 0)
        return false;
    size_t head = MIN(span.size, -span.start % ADDRESS_PAGE), tail = MIN(span.size, span_end(&span) % ADDRESS_PAGE);
    memset((void *)span.start, 0, head);
    memset((void *)(span_end(&span) - tail), 0, tail);
    return true;
}

void address_close(struct span span)
{
    uint64_t first = round_up(span.start, ADDRESS_PAGE), end = round_down(span_end(&span), ADDRESS_PAGE);
    if (first < end)
        (void)mmap((void *)first, end - first, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
                   0);
}
