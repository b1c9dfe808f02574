#include "base/log.h"
#include "base/options.h"
#include "cli/commands/commands.h"
#include "cli/probe/cuda_probe.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST = 4096, GROWTH = 16, SLOWEST_COPY_S = 5 };

struct instruments {
    struct link_probe *raw, *link;
    struct cuda_probe *cuda;
};

static bool print_time(const char *name, double seconds)
{
    if (seconds >= 0)
        printf("%-26s %10.2f us\n", name, seconds * 1e6);
    return seconds >= 0;
}

static bool print_latencies(const struct instruments *with)
{
    double calling, sustained;
    if (!print_time("round trip, raw TCP", link_probe_round_trip(with->raw)) ||
        !print_time("round trip, link", link_probe_round_trip(with->link)) ||
        !print_time("launch and wait", cuda_probe_launch_and_wait(with->cuda)) ||
        (sustained = cuda_probe_launch_burst(with->cuda, &calling)) < 0)
        return false;
    print_time("launch, calling thread", calling);
    printf("%-26s %10.2f us, %.0f a second\n", "launch, sustained", sustained * 1e6, 1 / sustained);
    return true;
}

/* Returns the longest of the times. */
static double print_copies(const struct instruments *with, size_t size)
{
    enum { RAW, LINK, PAGEABLE, PINNED, COLUMNS };
    double seconds[COLUMNS][2];
    for (enum direction direction = DIRECTION_UP; direction <= DIRECTION_DOWN; direction++)
        if ((seconds[RAW][direction] = link_probe_transfer(with->raw, size, direction)) < 0 ||
            (seconds[LINK][direction] = link_probe_transfer(with->link, size, direction)) < 0)
            return -1;
    if (!cuda_probe_copies(with->cuda, size, false, seconds[PAGEABLE]) ||
        !cuda_probe_copies(with->cuda, size, true, seconds[PINNED]))
        return -1;
    double longest = 0;
    bool whole_mebibytes = size % (1 << 20) == 0;
    for (enum direction direction = DIRECTION_UP; direction <= DIRECTION_DOWN; direction++) {
        printf("%6zu %s %-4s", size >> (whole_mebibytes ? 20 : 10), whole_mebibytes ? "MiB" : "KiB",
               direction == DIRECTION_UP ? "up" : "down");
        for (int column = 0; column < COLUMNS; column++) {
            double taken = seconds[column][direction];
            printf(" %10.1f", (double)size / taken / 1e6);
            longest = taken > longest ? taken : longest;
        }
        putchar('\n');
    }
    return longest;
}

static bool print_bandwidths(const struct instruments *with, size_t largest)
{
    printf("\n%-15s %10s %10s %10s %10s\n", "MB/s", "raw TCP", "link", "pageable", "pinned");
    for (size_t size = SMALLEST;;) {
        double longest = print_copies(with, size);
        if (longest < 0 || size == largest)
            return longest >= 0;
        size_t next = size * GROWTH < largest ? size * GROWTH : largest;
        if (longest * (double)next / (double)size > SLOWEST_COPY_S) {
            printf("Larger copies are left out: each could take over %d seconds.\n", SLOWEST_COPY_S);
            return true;
        }
        size = next;
    }
}

int bench_measure(size_t largest)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct instruments with = {0};
    bool done = (with.raw = link_probe_create(LINK_ROLE_RAW_PROBE)) &&
                (with.link = link_probe_create(LINK_ROLE_PROBE)) && (with.cuda = cuda_probe_create(largest));
    if (done) {
        const struct link *link = link_probe_link(with.link);
        printf("%s on %s, over %s\n\n", cuda_probe_device_name(with.cuda), link_server_name(link),
               link_transport_name(link));
        done = print_latencies(&with) && print_bandwidths(&with, largest);
    }
    cuda_probe_destroy(with.cuda);
    link_probe_destroy(with.link);
    link_probe_destroy(with.raw);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int bench_main(char **operands)
{
    (void)operands;
    uint64_t largest;
    if (option_size(OPTION_LARGEST, &largest) < 0)
        return EXIT_USAGE;
    if (largest < SMALLEST) {
        log_error("--largest is \"%.80s\". Use 4K or more.", option_text(OPTION_LARGEST));
        return EXIT_USAGE;
    }
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, largest / 1024 * 1024);
    option_set(OPTION_NAME, "yonder bench");
    return run_main((char *[]){"/proc/self/exe", BENCH_COMMAND, text, NULL});
}
