#include "mirror/userfault.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The build's headers may be older than the kernel, so these are declared here, after the kernel's
 * Documentation/admin-guide/mm/pagemap.rst and userfaultfd.rst. */
struct scan_request {
    uint64_t size, flags, start, end, walk_end, runs, run_count, most_pages;
    uint64_t category_inverted, category_mask, category_any, return_mask;
};

struct scan_run {
    uint64_t start, end, categories;
};

struct protect_request {
    uint64_t start, size, protect;
};

struct move_request {
    uint64_t to, from, size, mode;
    int64_t moved;
};

#define SCAN_PAGES _IOWR('f', 16, struct scan_request)
#define MOVE_PAGES _IOWR(UFFDIO, 5, struct move_request)
#define PROTECT_PAGES _IOWR(UFFDIO, 6, struct protect_request)

enum {
    PAGE = 4096,
    USER_MODE_ONLY = 1,
    FEATURE_UNPOPULATED = 1 << 13,
    FEATURE_ASYNCHRONOUS = 1 << 15,
    COPY_PROTECTED = 2,
    SCAN_ONLY_WATCHED = 2,
    CATEGORY_WRITTEN = 1 << 1,
    CATEGORY_HUGE = 1 << 6,
    ADVICE_COLD = 20,
    ADVICE_POPULATE_WRITE = 23,
    ADVICE_COLLAPSE = 25,
};

static int faults = -1, pagemap = -1;
static enum userfault_level level;

static void open_descriptors(void)
{
    faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    enum userfault_level allowed = faults >= 0 ? USERFAULT_PAGING : USERFAULT_TRACKING;
    if (faults < 0)
        faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_UNPOPULATED | FEATURE_ASYNCHRONOUS};
    if (faults >= 0 && ioctl(faults, UFFDIO_API, &api) == 0)
        pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (pagemap >= 0)
        level = allowed;
    else if (faults >= 0)
        close(faults);
}

enum userfault_level userfault_level(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_descriptors);
    return level;
}

static int request(unsigned long which, void *argument)
{
    return ioctl(faults, which, argument) == 0 ? 0 : -errno;
}

int userfault_watch(struct span pages, bool paged)
{
    uint64_t mode = UFFDIO_REGISTER_MODE_WP | (paged ? UFFDIO_REGISTER_MODE_MISSING : 0);
    return request(UFFDIO_REGISTER, &(struct uffdio_register){.range = {pages.start, pages.size}, .mode = mode});
}

void userfault_unwatch(struct span pages)
{
    request(UFFDIO_UNREGISTER, &(struct uffdio_range){pages.start, pages.size});
}

/* ---- Written pages */

static int set_protection(struct span pages, bool protect)
{
    return request(PROTECT_PAGES, &(struct protect_request){pages.start, pages.size, protect});
}

int userfault_protect(struct span pages)
{
    return set_protection(pages, true);
}

int userfault_visit_written(struct span pages, void (*visit)(void *user, struct span run), void *user)
{
    struct scan_run runs[128] = {0};
    struct scan_request scan = {
        .size = sizeof scan,
        .flags = SCAN_ONLY_WATCHED,
        .start = pages.start,
        .end = span_end(&pages),
        .runs = (uint64_t)runs,
        .run_count = sizeof runs / sizeof *runs,
        .category_mask = CATEGORY_WRITTEN,
        .return_mask = CATEGORY_WRITTEN,
    };
    for (; scan.start < scan.end; scan.start = scan.walk_end) {
        int count = ioctl(pagemap, SCAN_PAGES, &scan);
        if (count < 0)
            return -errno;
        for (int i = 0; i < count; i++)
            visit(user, (struct span){runs[i].start, runs[i].end - runs[i].start});
    }
    return 0;
}

/* Whether all of the block is in these categories, of "written" and "huge", and in no other. */
static bool block_is(uint64_t block, uint64_t categories)
{
    struct scan_run run = {0};
    struct scan_request scan = {
        .size = sizeof scan,
        .flags = SCAN_ONLY_WATCHED,
        .start = block,
        .end = block + BLOCK_SIZE,
        .runs = (uint64_t)&run,
        .run_count = 1,
        .return_mask = CATEGORY_WRITTEN | CATEGORY_HUGE,
    };
    return ioctl(pagemap, SCAN_PAGES, &scan) == 1 && run.end - run.start == BLOCK_SIZE && run.categories == categories;
}

bool userfault_populate(struct span pages)
{
    return madvise((void *)pages.start, pages.size, ADVICE_POPULATE_WRITE) == 0;
}

/* Direct I/O, io_uring, RDMA and process_vm_writev take a reference to a page, which counts as a write, and then write
 * to it later without a fault. Linux does not show a page's references, but it refuses to split a huge page that has
 * any (can_split_folio in mm/huge_memory.c), and MADV_COLD on a part of one asks for that split.
 *
 * So the block is made one huge page, protected, and then split. If it ends up split with no page written, nothing held
 * a reference at an instant after the protection began, and any later reference must fault first. */
bool userfault_protect_if_unreferenced(uint64_t block)
{
    const struct span pages = {block, BLOCK_SIZE};
    /* Linux collapses only pages that are present and not protected. */
    set_protection(pages, false);
    bool proven = userfault_populate(pages) && madvise((void *)block, BLOCK_SIZE, ADVICE_COLLAPSE) == 0 &&
                  set_protection(pages, true) == 0 && block_is(block, CATEGORY_HUGE) &&
                  madvise((void *)block, PAGE, ADVICE_COLD) == 0 && block_is(block, 0);
    if (!proven)
        set_protection(pages, false);
    return proven;
}

/* ---- Paging */

uint64_t userfault_await_fault(void)
{
    for (struct uffd_msg message;;)
        if (read(faults, &message, sizeof message) == sizeof message)
            return message.arg.pagefault.address;
        else if (errno != EINTR)
            return 0;
}

static int fill(struct span pages, const void *bytes, uint64_t mode)
{
    struct uffdio_copy copy = {.dst = pages.start, .src = (uint64_t)bytes, .len = pages.size, .mode = mode};
    int error;
    while ((error = request(UFFDIO_COPY, &copy)) == -EAGAIN) {
        uint64_t done = copy.copy > 0 ? copy.copy : 0;
        copy = (struct uffdio_copy){copy.dst + done, copy.src + done, copy.len - done, copy.mode, 0};
    }
    return error;
}

int userfault_fill(struct span pages, const void *bytes)
{
    return fill(pages, bytes, COPY_PROTECTED);
}

int userfault_fill_written(struct span pages, const void *bytes)
{
    return fill(pages, bytes, 0);
}

void userfault_wake(struct span pages)
{
    request(UFFDIO_WAKE, &(struct uffdio_range){pages.start, pages.size});
}

/* Returns how many bytes were moved. */
static size_t move_pages(uint64_t to, uint64_t from, size_t size)
{
    for (size_t done = 0;;) {
        struct move_request move = {to + done, from + done, size - done, 0, 0};
        int error = done < size ? request(MOVE_PAGES, &move) : 0;
        done += move.moved > 0 ? move.moved : 0;
        if (error != -EAGAIN)
            return done;
    }
}

/* An empty, watched block that pages can be moved to, or 0. */
static uint64_t spare_block(void)
{
    static uint64_t block;
    if (!block) {
        void *room = mmap(NULL, 2UL * BLOCK_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        block = room == MAP_FAILED ? 0 : round_up((uint64_t)room, BLOCK_SIZE);
    }
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    bool ready = block && mmap((void *)block, BLOCK_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED &&
                 userfault_watch((struct span){block, BLOCK_SIZE}, false) == 0;
    return ready ? block : 0;
}

/* Once the pages have moved, nothing can take a new reference through the program's address. */
bool userfault_evict(uint64_t block, void (*visit)(void *user, const uint8_t *bytes), void *user)
{
    uint64_t spare = spare_block();
    if (!spare)
        return false;
    size_t moved = move_pages(spare, block, BLOCK_SIZE);
    if (moved == BLOCK_SIZE && userfault_protect_if_unreferenced(spare)) {
        visit(user, (const uint8_t *)spare);
        return true;
    }
    /* Pinned pages do not move at all, so these can go back. If one does not, its bytes do. */
    size_t returned = move_pages(block, spare, moved);
    if (returned < moved)
        userfault_fill((struct span){block + returned, moved - returned}, (const void *)(spare + returned));
    set_protection((struct span){block, BLOCK_SIZE}, false);
    return false;
}
