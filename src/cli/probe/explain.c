/* The time of a wait includes the device's work as well as the link's, and the client cannot tell them apart. So the
 * link's part is an estimate: each round trip is counted at the latency, and each byte at the bandwidth, that the idle
 * link shows afterwards. */
#include "cli/probe/explain.h"

#include "cli/probe/link_probe.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 8, FIRST_SAMPLE = 256 << 10, LAST_SAMPLE = 64 << 20 };

/* The part of a run below which a cost is not worth a change. */
static const double notable = 0.05;

struct call {
    const char *name;
    double round_trips, seconds;
};

struct costs {
    double seconds;
    double latency, bandwidth;
    double round_trips, bytes;
    const char *transport;
    struct call calls[MOST_CALLS + 1]; /* most round trips first; the last gathers all the others */
};

static const struct remedy {
    const char *calls; /* a pattern for fnmatch */
    const char *advice;
} remedies[] = {
    {"cuMemcpy*", "Keep values on the device, or read many back in one copy (in PyTorch, fewer .item() and .cpu())."},
    {"*Synchronize*", "Wait once for many launches (in PyTorch, .item() and .cpu() wait too)."},
    {"*Query", "Wait for the work in place of polling it."},
    {"cuMem@(Alloc|Free|Host|Create|Map|Unmap|Release|SetAccess|Address)*",
     "Allocate once and reuse the memory, or use a caching allocator."},
    {"cu@(Module|Library|Link)*", "Load each module once, and keep the process alive between jobs."},
    {"cuLaunch*", "A kernel's first launch with each block size and shared memory waits; equal ones do not."},
    {"*", "Take it out of the program's inner loop."},
};

static double number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static void rank(struct call calls[MOST_CALLS + 1], struct call call)
{
    for (int i = 0; i < MOST_CALLS; i++) {
        if (call.round_trips > calls[i].round_trips) {
            struct call displaced = calls[i];
            calls[i] = call;
            call = displaced;
        }
    }
    calls[MOST_CALLS].round_trips += call.round_trips;
    calls[MOST_CALLS].seconds += call.seconds;
}

static bool time_link(struct costs *costs)
{
    struct link_probe *probe = link_probe_create(LINK_ROLE_PROBE);
    double taken = costs->latency = probe ? link_probe_round_trip(probe) : -1;
    /* Larger samples, until one lasts long enough for the latency not to count. */
    for (size_t size = FIRST_SAMPLE; taken >= 0 && size <= LAST_SAMPLE; size *= 4) {
        taken = link_probe_transfer(probe, size, DIRECTION_UP);
        costs->bandwidth = (double)size / taken;
        if (taken > 0.005 + 10 * costs->latency || (double)size > costs->bytes)
            break;
    }
    link_probe_destroy(probe);
    return taken >= 0;
}

static void print_calls(const struct costs *costs)
{
    fprintf(stderr, "\n  %-34s %11s %11s %11s\n", "call", "round trips", "waited, ms", "latency, ms");
    for (const struct call *call = costs->calls; call <= costs->calls + MOST_CALLS; call++)
        if (call->round_trips > 0)
            fprintf(stderr, "  %-34s %11.0f %11.1f %11.1f\n", call->name, call->round_trips, call->seconds * 1e3,
                    call->round_trips * costs->latency * 1e3);
    fputc('\n', stderr);
}

static void advise_on_latency(const struct costs *costs)
{
    const char *disabled = getenv("YONDER_DISABLE");
    if (disabled && *disabled)
        fputs("  - Unset YONDER_DISABLE: the shortcuts that it turns off save round trips.\n", stderr);
    for (const struct call *call = costs->calls; call < costs->calls + MOST_CALLS; call++) {
        if (call->round_trips < costs->round_trips / 5)
            break;
        const struct remedy *remedy = remedies;
        while (fnmatch(remedy->calls, call->name, FNM_EXTMATCH) != 0)
            remedy++;
        fprintf(stderr, "  - %s: %s\n", call->name, remedy->advice);
    }
    if (strcmp(costs->transport, "shm") != 0)
        fputs("  - Use a nearer server: every round trip pays the network's latency.\n", stderr);
}

static void advise_on_bandwidth(const struct costs *costs)
{
    fputs("  - Copy less: keep data on the device, and send it in its smallest type. Asynchronous copies from pinned\n"
          "    memory overlap the device's work.\n",
          stderr);
    if (strcmp(costs->transport, "shm") != 0 && !strstr(costs->transport, "unencrypted"))
        fputs("  - If \"yonder bench\" shows the link well below raw TCP and the network is trusted, give\n"
              "    --no-encrypt at both ends.\n",
              stderr);
}

static void print_verdict(const struct costs *costs)
{
    double waiting = costs->round_trips * costs->latency;
    double moving = costs->bytes / costs->bandwidth;
    fprintf(stderr, "  The link now takes %.1f us a round trip and moves %.0f MB/s. At that rate, round trips cost\n",
            costs->latency * 1e6, costs->bandwidth / 1e6);
    fprintf(stderr, "  %.1f ms (%.0f%% of the run) and bytes %.1f ms (%.0f%%), less what overlapped other work.\n",
            waiting * 1e3, 100 * waiting / costs->seconds, moving * 1e3, 100 * moving / costs->seconds);
    bool by_latency = waiting >= notable * costs->seconds, by_bandwidth = moving >= notable * costs->seconds;
    fputs(by_latency || by_bandwidth ? "  What to change:\n" : "  Nothing to change: the link is not the limit.\n",
          stderr);
    if (by_latency)
        advise_on_latency(costs);
    if (by_bandwidth)
        advise_on_bandwidth(costs);
}

void explain_run(json_t *stats, double seconds)
{
    struct costs costs = {
        .seconds = seconds,
        .round_trips = number(stats, "round_trips"),
        .bytes = number(stats, "bytes_sent") + number(stats, "bytes_received"),
        .transport = json_string_value(json_object_get(stats, "transport")),
        .calls[MOST_CALLS].name = "(others)",
    };
    if (!costs.transport) {
        fputs("yonder: nothing to explain: no process of this run both used CUDA and reached exit().\n", stderr);
        return;
    }
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(stats, "waited"), name, count)
    {
        double waited = number(json_object_get(stats, "waited_us"), name) / 1e6;
        rank(costs.calls, (struct call){name, json_number_value(count), waited});
    }
    fprintf(stderr, "yonder: %.2f s over %s: %.0f calls, %.0f round trips, %.1f MB sent, %.1f MB received.\n", seconds,
            costs.transport, number(stats, "calls"), costs.round_trips, number(stats, "bytes_sent") / 1e6,
            number(stats, "bytes_received") / 1e6);
    if (!time_link(&costs))
        return;
    print_calls(&costs);
    print_verdict(&costs);
}
