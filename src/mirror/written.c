#include "mirror/written.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From the kernel's Documentation/admin-guide/mm/pagemap.rst; Debian 12's headers are older. */
struct scan_request {
    uint64_t size, flags, start, end, walk_end, runs, run_count, most_pages;
    uint64_t category_inverted, category_mask, category_any, return_mask;
};

struct scan_run {
    uint64_t start, end, categories;
};

#define SCAN_PAGES _IOWR('f', 16, struct scan_request)

enum {
    PAGE = 4096,
    USER_MODE_ONLY = 1,
    SCAN_PROTECT = 1,
    SCAN_ONLY_WATCHED = 2,
    CATEGORY_WRITTEN = 2,
    FEATURE_UNPOPULATED = 1 << 13,
    FEATURE_ASYNCHRONOUS = 1 << 15,
};

static int faults = -1, pagemap = -1;

static int start(void)
{
    static bool tried;
    if (!tried) {
        tried = true;
        struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_UNPOPULATED | FEATURE_ASYNCHRONOUS};
        faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
        if (faults >= 0 && ioctl(faults, UFFDIO_API, &api) == 0)
            pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    }
    return pagemap >= 0 ? 0 : -ENOTSUP;
}

/* Pages at the edges may be another region's too, so they are left alone, and always count as written. */
static struct uffdio_range whole_pages(struct span span)
{
    uint64_t first = round_up(span.start, PAGE);
    return (struct uffdio_range){first, round_down(span_end(&span), PAGE) - first};
}

int written_watch(struct span span)
{
    struct uffdio_register request = {.range = whole_pages(span), .mode = UFFDIO_REGISTER_MODE_WP};
    if (start() < 0)
        return -ENOTSUP;
    return ioctl(faults, UFFDIO_REGISTER, &request) == 0 ? 0 : -errno;
}

void written_unwatch(struct span span)
{
    struct uffdio_range range = whole_pages(span);
    ioctl(faults, UFFDIO_UNREGISTER, &range);
}

int written_scan(struct span span, void (*visit)(void *user, struct span pages), void *user)
{
    struct uffdio_range range = whole_pages(span);
    struct scan_run runs[128] = {0};
    struct scan_request request = {
        .size = sizeof request,
        .flags = SCAN_PROTECT | SCAN_ONLY_WATCHED,
        .start = range.start,
        .end = range.start + range.len,
        .runs = (uint64_t)runs,
        .run_count = sizeof runs / sizeof *runs,
        .category_mask = CATEGORY_WRITTEN,
        .return_mask = CATEGORY_WRITTEN,
    };
    if (span.start < range.start)
        visit(user, (struct span){range.start - PAGE, PAGE});
    for (; request.start < request.end; request.start = request.walk_end) {
        int count = ioctl(pagemap, SCAN_PAGES, &request);
        if (count < 0)
            return -errno;
        for (int i = 0; i < count; i++)
            visit(user, (struct span){runs[i].start, runs[i].end - runs[i].start});
    }
    if (request.end < span_end(&span))
        visit(user, (struct span){request.end, PAGE});
    return 0;
}
