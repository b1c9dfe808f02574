#include "plan/model/room_index.h"

#include "pool/policy.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static const struct least_taken full = {UINT64_MAX, UINT64_MAX, 100, UINT_MAX};

bool room_index_init(struct room_index *index, unsigned servers, uint64_t gpu_memory)
{
    *index = (struct room_index){.gpu_memory = gpu_memory, .leaves = 1};
    while (index->leaves < servers)
        index->leaves *= 2;
    index->nodes = calloc(2 * (size_t)index->leaves, sizeof *index->nodes);
    for (unsigned node = 0; index->nodes && node < 2 * index->leaves; node++)
        index->nodes[node] = full;
    return index->nodes;
}

void room_index_fini(struct room_index *index)
{
    free(index->nodes);
}

static struct least_taken least_of(struct least_taken a, struct least_taken b)
{
    return (struct least_taken){MIN(a.reserved, b.reserved), MIN(a.reserved_unsaturated, b.reserved_unsaturated),
                                MIN(a.share, b.share), MIN(a.leases, b.leases)};
}

void room_index_set(struct room_index *index, unsigned server, const struct occupancy *devices, unsigned count)
{
    struct least_taken least = full;
    for (const struct occupancy *device = devices; device < devices + count; device++) {
        /* The policy that packs gives a positive cost to saturated devices only. */
        bool saturated = policy_pack_cost((struct contention){.utilisation = device->utilisation}) > 0;
        if (!device->exclusive)
            least = least_of(least, (struct least_taken){device->reserved, saturated ? UINT64_MAX : device->reserved,
                                                         device->share, device->leases});
    }
    for (unsigned node = index->leaves + server; node > 0 && memcmp(&index->nodes[node], &least, sizeof least) != 0;
         node /= 2) {
        index->nodes[node] = least;
        least = least_of(least, index->nodes[node ^ 1]);
    }
}

static bool admits(const struct room_index *index, unsigned node, struct room_query query)
{
    const struct least_taken *least = &index->nodes[node];
    const struct occupancy emptiest = {
        .reserved = query.unsaturated ? least->reserved_unsaturated : least->reserved,
        .share = least->share,
        .leases = least->leases,
    };
    return fit_has_room(index->gpu_memory, &emptiest, query.request, query.request->memory);
}

bool room_index_admits(const struct room_index *index, unsigned server, struct room_query query)
{
    return admits(index, index->leaves + server, query);
}

unsigned room_index_next(const struct room_index *index, unsigned first, struct room_query query)
{
    for (unsigned node = index->leaves + first; first < index->leaves;) {
        if (!admits(index, node, query)) {
            /* On to the subtree that comes next: up past all right children, and then one to the right. */
            while (node % 2 == 1)
                node /= 2;
            if (node++ == 0)
                break;
        } else if (node < index->leaves) {
            node *= 2;
        } else {
            return node - index->leaves;
        }
    }
    return UINT_MAX;
}
