#include "plan/model/site.h"

#include "base/map.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* `yonder run` asks server after server until it finds room. A replay does so for this many, and then lets the index
 * find the next that have room, so that a job's cost does not grow with the pool. */
enum { MOST_ASKED_IN_TURN = 256, SATURATED_SAMPLE = 64 };

struct site_offer {
    struct offer offer;
    const struct site_server *server;
};

bool site_init(struct site *site, const struct model *model, unsigned gpus)
{
    unsigned servers = (gpus + model->server_gpus - 1) / model->server_gpus;
    *site = (struct site){
        .model = model,
        .device_count = gpus,
        .server_count = servers,
        .devices = calloc(gpus, sizeof *site->devices),
        .ranked_devices = calloc(gpus, sizeof *site->ranked_devices),
        .reviewed = calloc(gpus, sizeof *site->reviewed),
        .servers = calloc(servers, sizeof *site->servers),
        .order = calloc(servers, sizeof *site->order),
        .takes = calloc(servers, sizeof *site->takes),
        .offers = calloc(servers, sizeof *site->offers),
        .ranked = calloc(servers, sizeof *site->ranked),
    };
    if (!site->devices || !site->ranked_devices || !site->servers || !site->order || !site->takes || !site->offers ||
        !site->ranked || !site->reviewed || !room_index_init(&site->index, servers, model->gpu_memory) ||
        (model->swap_size && !room_index_init(&site->swap_index, servers, model->gpu_memory)))
        return false;
    for (unsigned i = 0; i < servers; i++) {
        site->order[i] = i;
        site->servers[i].ranked = site->ranked_devices + i * model->server_gpus;
    }
    for (struct site_device *device = site->devices; device < site->devices + gpus; device++) {
        struct site_server *server = site_server_of(site, device);
        server->ranked[server->device_count++] = device;
        site_review(site, device);
    }
    return true;
}

void site_fini(struct site *site)
{
    free(site->devices);
    free(site->ranked_devices);
    free(site->reviewed);
    free(site->servers);
    room_index_fini(&site->index);
    room_index_fini(&site->swap_index);
    free(site->order);
    free(site->takes);
    free(site->offers);
    free(site->ranked);
}

static bool has_room(const struct site *site, const struct occupancy *device, const struct lease_request *request)
{
    return fit_has_room(site->model->gpu_memory, device, request, request->memory);
}

static struct contention crowding_of(const struct site_device *device)
{
    return (struct contention){device->all.leases, device->all.load, device->all.utilisation};
}

static bool precedes(const struct site_device *a, const struct site_device *b)
{
    return a->cost < b->cost || (a->cost == b->cost && a < b);
}

/* A server's devices share its swap-size, so a change on one changes what each can admit. */
static void review_swapping(struct site *site, const struct site_server *server)
{
    const struct model *model = site->model;
    size_t number = server - site->servers;
    struct site_device *first = site->devices + number * model->server_gpus, *end = first + server->device_count;
    uint64_t unpromised = model->swap_size, most = 0;
    for (const struct site_device *device = first; device < end; device++)
        unpromised -= overcommit_host_need(&device->commitment, model->gpu_memory);
    for (struct site_device *device = first; device < end; device++) {
        uint64_t host = unpromised + overcommit_host_need(&device->commitment, model->gpu_memory);
        device->most_by_swap =
            device->all.exclusive ? 0 : overcommit_most_admitted(&device->commitment, model->gpu_memory, host);
        most = MAX(most, device->most_by_swap);
    }
    room_index_set(&site->swap_index, number, &(struct occupancy){.reserved = model->gpu_memory - most}, 1);
}

void site_review(struct site *site, struct site_device *device)
{
    struct site_server *server = site_server_of(site, device);
    struct occupancy *reviewed = &site->reviewed[device - site->devices];
    site->room_for_waiting += has_room(site, &device->all, &site->waiting) - has_room(site, reviewed, &site->waiting);
    *reviewed = device->all;
    size_t number = server - site->servers;
    room_index_set(&site->index, number, site->reviewed + number * site->model->server_gpus, server->device_count);
    if (site->model->swap_size)
        review_swapping(site, server);
    device->cost = (site->model->policy == POLICY_PACK ? policy_pack_cost : policy_spread_cost)(crowding_of(device));
    struct site_device **at = server->ranked;
    while (*at != device)
        at++;
    for (; at > server->ranked && precedes(device, at[-1]); at--)
        at[0] = at[-1];
    for (; at + 1 < server->ranked + server->device_count && precedes(at[1], device); at++)
        at[0] = at[1];
    *at = device;
}

static bool is_waiting(const struct site *site)
{
    const struct lease_request *a = &site->request, *b = &site->waiting;
    return a->memory == b->memory && a->share == b->share && a->exclusive == b->exclusive;
}

/* Puts up to `most` of the server's devices that have room into `out`, best first, and returns their number. */
static unsigned pick_devices(const struct site *site, const struct site_server *server, unsigned most,
                             struct site_device **out)
{
    unsigned count = 0;
    for (unsigned i = 0; i < server->device_count && count < most; i++)
        if (site->by_swap ? site->request.memory <= server->ranked[i]->most_by_swap
                          : has_room(site, &server->ranked[i]->all, &site->request))
            out[count++] = server->ranked[i];
    return count;
}

/* The sequence is the same in every replay, so a plan can be repeated. */
static unsigned random_below(struct site *site, unsigned bound)
{
    return (unsigned)((hash_mix(0, site->random++) >> 32) * bound >> 32);
}

/* As in `yonder run`, the order is random unless the policy packs. */
static unsigned draw_server(struct site *site, unsigned drawn)
{
    if (site->model->policy == POLICY_PACK)
        return drawn;
    unsigned pick = drawn + random_below(site, site->server_count - drawn);
    unsigned server = site->order[pick];
    site->order[pick] = site->order[drawn];
    site->order[drawn] = server;
    return server;
}

/* Adds the server's offer, if it has room and was not asked before. It is taken to know the job from one earlier run.
 */
static void ask(struct site *site, unsigned number, const struct job *job)
{
    struct site_server *server = &site->servers[number];
    struct site_device *devices[ACCOUNT_MAX_DEVICES];
    unsigned available = server->last_choice == site->choice ? 0 : pick_devices(site, server, job->gpus, devices);
    server->last_choice = site->choice;
    if (!available)
        return;
    site->offers[site->offer_count].server = server;
    struct offer *offer = site->ranked[site->offer_count] = &site->offers[site->offer_count].offer;
    site->offer_count++;
    site->offered_devices += offer->available = available;
    offer->eligible = true;
    offer->contention = crowding_of(devices[available - 1]);
    offer->idle_watts = site->model->awake_watts;
    offer->history = (struct history){
        .runs = 1, .seconds = job->seconds, .gpu_seconds = job->busy * job->seconds, .metered_runs = 1};
}

static bool is_satisfied(const struct site *site, const struct goal *goal)
{
    return site->offered_devices >= goal->gpus && policy_is_satisfied(goal, site->ranked, site->offer_count);
}

/* Asks the servers that have room, from a random one round, until that many devices are on offer. */
static void ask_around(struct site *site, const struct job *job, unsigned devices)
{
    const struct room_query query = {.request = &site->request};
    const struct room_index *index = site->by_swap ? &site->swap_index : &site->index;
    unsigned start = random_below(site, site->server_count);
    for (int lap = 0; lap < 2; lap++)
        for (unsigned at = lap ? 0 : start, end = lap ? start : site->server_count;
             site->offered_devices < devices && (at = room_index_next(index, at, query)) < end; at++)
            ask(site, at, job);
}

static void clear_offers(struct site *site, bool by_swap)
{
    site->choice++;
    site->by_swap = by_swap;
    site->offer_count = site->offered_devices = 0;
}

/* Leaves enough offers to choose from or, if the job does not fit, those of all servers. */
static void gather_offers(struct site *site, const struct job *job, const struct goal *goal)
{
    struct room_query query = {.request = &site->request};
    unsigned drawn = 0;
    clear_offers(site, false);
    while (drawn < site->server_count && drawn < MOST_ASKED_IN_TURN && !is_satisfied(site, goal)) {
        for (size_t more = policy_sample_size(drawn); more > 0 && drawn < site->server_count; more--) {
            unsigned server = draw_server(site, drawn++);
            if (room_index_admits(&site->index, server, query))
                ask(site, server, job);
        }
    }
    if (drawn == site->server_count || is_satisfied(site, goal))
        return;
    if (goal->policy != POLICY_PACK) {
        ask_around(site, job, job->gpus);
        return;
    }
    for (query.unsaturated = true; (drawn = room_index_next(&site->index, drawn, query)) < site->server_count;) {
        ask(site, drawn++, job);
        if (is_satisfied(site, goal))
            return;
    }
    ask_around(site, job, site->offered_devices + job->gpus + SATURATED_SAMPLE);
}

static bool take_offers(struct site *site, const struct goal *goal, struct site_device **chosen)
{
    policy_rank(goal, site->ranked, site->offer_count);
    if (!policy_plan(goal, site->ranked, site->offer_count, false, site->takes))
        return false;
    for (size_t i = 0; i < site->offer_count; i++)
        chosen += pick_devices(site, ((const struct site_offer *)site->ranked[i])->server, site->takes[i], chosen);
    return true;
}

static bool choose_room(struct site *site, const struct job *job, const struct goal *goal, struct site_device **chosen)
{
    if (is_waiting(site) && site->room_for_waiting < job->gpus)
        return false;
    gather_offers(site, job, goal);
    if (take_offers(site, goal, chosen))
        return true;
    site->waiting = site->request;
    site->room_for_waiting = site->offered_devices;
    return false;
}

/* As in `yonder run`, a server that must swap is taken only when none has room. */
static bool choose_swap(struct site *site, const struct job *job, const struct goal *goal, struct site_device **chosen)
{
    if (!site->model->swap_size || sharer_of(job).is_firm ||
        room_index_next(&site->swap_index, 0, (struct room_query){.request = &site->request}) == UINT_MAX)
        return false;
    clear_offers(site, true);
    ask_around(site, job, MOST_ASKED_IN_TURN);
    return take_offers(site, goal, chosen);
}

bool site_choose(struct site *site, const struct job *job, struct site_device **chosen)
{
    site->request.memory = job->memory;
    site->request.share = job->share;
    site->request.exclusive = job->exclusive;
    const struct goal goal = {.policy = site->model->policy, .gpus = job->gpus};
    return choose_room(site, job, &goal, chosen) || choose_swap(site, job, &goal, chosen);
}
