/* The time of a wait includes the device's work as well as the link's, and the client cannot tell them apart. So the
 * link's part is an estimate: each round trip is counted at the latency, and each byte at the bandwidth, that the idle
 * link shows afterwards. */
#include "cli/probe/explain.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/probe/link_probe.h"
#include "cli/support/table.h"
#include "pool/fanout.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 8, FIRST_SAMPLE = 256 << 10, LAST_SAMPLE = 64 << 20 };

/* The part of a run below which a cost is not worth a change. */
static const double notable = 0.05;

/* The bytes a second at which an H100's kernels read host memory. */
static const double spilled_rate = 51e9;

struct call {
    const char *name;
    double round_trips, seconds;
};

struct costs {
    double seconds;
    double latency, bandwidth;
    double round_trips, bytes;
    const char *transport;
    bool is_remote; /* some server has an address that is not this machine's */
    double delay;   /* by other leases */
    double scanning,
        untracked; /* seconds spent on the host's writes to mirrored memory, and its bytes compared in full */
    char rivals[400];
    struct spilling {
        double allowed, most, named, named_spilled, moved, moving; /* the last in seconds, the rest in bytes */
    } spilling;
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
    if (!probe)
        return false;
    if (!costs->transport)
        costs->transport = link_transport_name(link_probe_link(probe));
    double taken = costs->latency = link_probe_round_trip(probe);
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
        fputs(costs->is_remote
                  ? "  - Use a nearer server: every round trip pays the network's latency.\n"
                  : "  - The server's address is on this machine. Unless a tunnel leads on from there, shared memory\n"
                    "    would be faster: give --transport auto at both ends.\n",
              stderr);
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

static void advise_on_mirror(const struct costs *costs)
{
    if (costs->untracked > 0)
        fprintf(
            stderr,
            "  - Each launch compared %.0f MiB in full. Only writes to allocated memory can be tracked, not those to\n"
            "    registered memory, and only with one server and userfaultfd: see \"yonder doctor\".\n",
            costs->untracked / (1 << 20));
    fputs("  - Copy such data to the device, in place of giving kernels its address on the host.\n", stderr);
}

/* Returns whether the cost is notable. Which bytes a kernel touches is not known, so that part is an estimate. */
static bool print_spilling(const struct costs *costs)
{
    const struct spilling *spilling = &costs->spilling;
    if (spilling->allowed > 0 && spilling->most == 0)
        fputs("  Nothing spilled: the program fits its --memory.\n", stderr);
    if (spilling->most == 0)
        return false;
    double reaching = spilling->named_spilled / spilled_rate;
    fprintf(stderr, "  Up to %s spilled. Moving %s between host and device took %.0f ms (%.0f%%).\n",
            SIZE_TEXT((uint64_t)spilling->most), SIZE_TEXT((uint64_t)spilling->moved), spilling->moving * 1e3,
            100 * spilling->moving / costs->seconds);
    fprintf(stderr,
            "  Of the bytes that kernels and copies named, %s (%.0f%%) lay in host memory. If each was touched once,\n"
            "  at an H100's %.0f GB/s, that cost an estimated %.1f ms (%.0f%%).\n",
            SIZE_TEXT((uint64_t)spilling->named_spilled), 100 * spilling->named_spilled / fmax(spilling->named, 1),
            spilled_rate / 1e9, reaching * 1e3, 100 * reaching / costs->seconds);
    return reaching + spilling->moving >= notable * costs->seconds;
}

static void print_verdict(const struct costs *costs)
{
    double waiting = costs->round_trips * costs->latency;
    double moving = costs->bytes / costs->bandwidth;
    fprintf(stderr, "  The link now takes %.1f us a round trip and moves %.0f MB/s. At that rate, round trips cost\n",
            costs->latency * 1e6, costs->bandwidth / 1e6);
    fprintf(stderr, "  %.1f ms (%.0f%% of the run) and bytes %.1f ms (%.0f%%), less what overlapped other work.\n",
            waiting * 1e3, 100 * waiting / costs->seconds, moving * 1e3, 100 * moving / costs->seconds);
    bool by_rivals = costs->delay >= notable * costs->seconds;
    if (by_rivals)
        fprintf(stderr, "  It waited %.1f ms (%.0f%%) while other leases had the device%s.\n", costs->delay * 1e3,
                100 * costs->delay / costs->seconds, costs->rivals);
    bool by_mirror = costs->scanning >= notable * costs->seconds;
    if (by_mirror)
        fprintf(stderr, "  It spent %.1f ms (%.0f%%) finding and sending its writes to host memory that kernels see.\n",
                costs->scanning * 1e3, 100 * costs->scanning / costs->seconds);
    bool by_latency = waiting >= notable * costs->seconds, by_bandwidth = moving >= notable * costs->seconds;
    bool by_spilling = print_spilling(costs);
    fputs(by_rivals || by_mirror || by_latency || by_bandwidth || by_spilling
              ? "  What to change:\n"
              : "  Nothing to change: the link is not the limit.\n",
          stderr);
    if (by_rivals)
        fputs("  - Reserve time with --share or --exclusive, or use a device that \"yonder status\" shows less busy.\n",
              stderr);
    if (by_spilling)
        fprintf(stderr, "  - Raise --memory: about %s more would hold it all.\n",
                SIZE_TEXT((uint64_t)costs->spilling.most));
    if (by_mirror)
        advise_on_mirror(costs);
    if (by_latency)
        advise_on_latency(costs);
    if (by_bandwidth)
        advise_on_bandwidth(costs);
}

/* ---- What the servers have counted */

static bool is_on_this_machine(const struct net_name *name)
{
    struct addrinfo *addresses;
    if (net_resolve(name, &addresses) != 0)
        return false;
    struct net_address address = {.size = addresses->ai_addrlen};
    memcpy(&address.storage, addresses->ai_addr, addresses->ai_addrlen);
    freeaddrinfo(addresses);
    return net_is_own_address(&address);
}

json_t *explain_read_leases(void)
{
    json_t *leases = json_array();
    struct pool_config config = {0};
    bool readable = servers_are_leased() && servers_read_leases(&config.servers) == 0 &&
                    admission_read_settings(&config.settings) == 0;
    for (size_t i = 0; readable && i < config.servers.count; i++) {
        const struct server_entry *server = &config.servers.entries[i];
        char token[SERVERS_TOKEN_TEXT_SIZE];
        servers_format_token(server->lease, token);
        json_t *lease =
            fanout_ask_one(&config.settings, server, json_pack("{s:s, s:s}", "ask", "describe", "token", token));
        json_object_set_new(lease, "remote", json_boolean(!is_on_this_machine(&server->name)));
        json_array_append_new(leases, lease);
    }
    pool_config_fini(&config);
    return leases;
}

/* How far a figure has risen, summed over the leases. */
static double rise(const json_t *before, const json_t *after, const char *name)
{
    double sum = 0;
    for (size_t i = 0; i < json_array_size(after); i++)
        sum += fmax(0, field_number(json_array_get(after, i), name) - field_number(json_array_get(before, i), name));
    return sum;
}

/* Lists those that caused at least a tenth of the lease's delay. A server names only the tenant's own. */
static void name_rivals(const json_t *lease, struct costs *costs)
{
    const json_t *rivals = json_object_get(lease, "rivals");
    *costs->rivals = '\0';
    for (size_t i = 0; i < json_array_size(rivals); i++) {
        const json_t *rival = json_array_get(rivals, i);
        if (field_number(rival, "seconds") < field_number(lease, "delayed_seconds") / 10)
            continue;
        char program[80], tenant[80];
        text_clean(program, sizeof program, field_text(rival, "program"));
        text_clean(tenant, sizeof tenant, field_text(rival, "tenant"));
        text_append(costs->rivals, sizeof costs->rivals, "%s lease %llu ", *costs->rivals ? "," : ":",
                    field_count(rival, "lease"));
        if (*tenant)
            text_append(costs->rivals, sizeof costs->rivals, "(\"%s\" of tenant \"%s\")", program, tenant);
        else
            text_append(costs->rivals, sizeof costs->rivals, "(of another tenant)");
    }
}

/* A run on several servers is taken to have waited as long as the lease that waited longest. */
static void read_leases(const json_t *before, const json_t *after, struct costs *costs)
{
    for (size_t i = 0; i < json_array_size(after); i++) {
        const json_t *lease = json_array_get(after, i);
        double delay =
            field_number(lease, "delayed_seconds") - field_number(json_array_get(before, i), "delayed_seconds");
        costs->is_remote = costs->is_remote || json_is_true(json_object_get(lease, "remote"));
        if (delay > costs->delay) {
            costs->delay = delay;
            name_rivals(lease, costs);
        }
    }
}

static struct spilling read_spilling(const json_t *before, const json_t *after)
{
    struct spilling spilling = {
        .allowed = rise(NULL, after, "spill"),
        .named = rise(before, after, "bytes_named"),
        .named_spilled = rise(before, after, "bytes_named_spilled"),
        .moved = rise(before, after, "spill_bytes_moved"),
        .moving = rise(before, after, "spill_moving_seconds"),
    };
    for (size_t i = 0; i < json_array_size(after); i++)
        spilling.most = fmax(spilling.most, field_number(json_array_get(after, i), "most_spilled"));
    return spilling;
}

static void explain_by_calls(json_t *stats, struct costs *costs)
{
    costs->round_trips = field_number(stats, "round_trips");
    costs->bytes = field_number(stats, "bytes_sent") + field_number(stats, "bytes_received");
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(stats, "waited"), name, count)
    {
        double waited = field_number(json_object_get(stats, "waited_us"), name) / 1e6;
        rank(costs->calls, (struct call){name, json_number_value(count), waited});
    }
    fprintf(stderr, "yonder: %.2f s over %s: %.0f calls, %.0f round trips, %.1f MB sent, %.1f MB received.\n",
            costs->seconds, costs->transport, field_number(stats, "calls"), costs->round_trips,
            field_number(stats, "bytes_sent") / 1e6, field_number(stats, "bytes_received") / 1e6);
    if (!time_link(costs))
        return;
    print_calls(costs);
    print_verdict(costs);
}

/* A process writes its statistics only as it exits, so for one that was interrupted or still runs, there are only the
 * servers' counts. */
static void explain_by_leases(const json_t *before, const json_t *after, struct costs *costs)
{
    double sent = rise(before, after, "bytes_sent"), received = rise(before, after, "bytes_received");
    costs->round_trips = rise(before, after, "round_trips");
    costs->bytes = sent + received;
    if (costs->round_trips == 0) {
        const char *error = field_text(json_array_get(after, 0), "error");
        log_error("nothing to explain: %s", *error ? error : "no process of this run has used CUDA.");
        return;
    }
    fprintf(stderr,
            "yonder: %.2f s, as the server counted: %.2f s on the device, %.0f round trips, %.1f MB sent, %.1f MB "
            "received.\n"
            "  Single calls are listed only for processes of this run that reach exit().\n",
            costs->seconds, rise(before, after, "gpu_seconds"), costs->round_trips, sent / 1e6, received / 1e6);
    if (time_link(costs))
        print_verdict(costs);
}

void explain_run(json_t *stats, const json_t *before, double seconds)
{
    json_t *after = explain_read_leases();
    bool whole_lease = seconds < 0;
    struct costs costs = {
        .seconds = whole_lease ? field_number(json_array_get(after, 0), "lease_seconds") : seconds,
        .transport = whole_lease ? NULL : json_string_value(json_object_get(stats, "transport")),
        .scanning = field_number(stats, "scan_us") / 1e6,
        .untracked = field_number(stats, "untracked_bytes"),
        .spilling = read_spilling(before, after),
        .calls[MOST_CALLS].name = "(others)",
    };
    read_leases(before, after, &costs);
    if (costs.transport)
        explain_by_calls(stats, &costs);
    else
        explain_by_leases(before, after, &costs);
    json_decref(after);
}
