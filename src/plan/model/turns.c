/* To play every turn of a year's jobs would take hours. So this plays the rules of server/lease/swap.c for a few rounds
 * among the jobs that are there, and the replay keeps the mean speeds until one comes or goes. */
#include "plan/model/turns.h"

#include "plan/model/contention.h"

#include <math.h>

/* A round is as many turns as there are jobs that take them. Where 1, 2, 3, 4 or 6 equal jobs fit at a time, twelve
 * rounds are a whole number of the pattern's periods. */
enum { SETTLING_ROUNDS = 2, MEASURED_ROUNDS = 12 };

static const double shortest_turn = 2, turn_bytes_a_second = 1024e6;

/* Moments that differ by less are one moment. */
static const double instant = 1e-7;

enum place { PLACE_HOST, PLACE_COMING, PLACE_DEVICE, PLACE_LEAVING };

struct player {
    struct sharer job;
    double burst, burst_left; /* of work between two long pauses; infinite for a job with none */
    bool is_pausing;
    double pause_began;
    enum place place;
    double moved_at; /* when it has come or left */
    double turn_began;
    unsigned ticket; /* its number in the queue for memory, or 0 */
    double speed, done;
};

struct rota {
    const struct model *model;
    struct player players[MODEL_MOST_SHARERS];
    unsigned count;
    uint64_t free, leaving;
    unsigned tickets, turns, swaps;
    double now;
};

#define FOR_EACH_PLAYER(each, rota)                                                                                    \
    for (struct player *each = (rota)->players; (each) < (rota)->players + (rota)->count; (each)++)

static bool has_come(const struct rota *rota, double moment)
{
    return moment <= rota->now + instant;
}

static double turn_end(const struct player *player)
{
    return player->turn_began + fmax(shortest_turn, (double)player->job.memory / turn_bytes_a_second);
}

static double idle_from(const struct player *player)
{
    return player->is_pausing ? player->pause_began + TURNS_PAUSE_SECONDS : INFINITY;
}

static double may_leave_from(const struct player *player)
{
    return player->place != PLACE_DEVICE || player->job.is_firm ? INFINITY : fmin(turn_end(player), idle_from(player));
}

/* ---- What happens at a moment */

static void catch_up(struct rota *rota, struct player *player)
{
    if (player->place == PLACE_COMING && has_come(rota, player->moved_at))
        player->place = PLACE_DEVICE;
    if (player->place == PLACE_LEAVING && has_come(rota, player->moved_at)) {
        player->place = PLACE_HOST;
        rota->leaving -= player->job.memory;
        rota->free += player->job.memory;
    }
    if (player->burst_left <= instant) {
        player->burst_left = player->burst;
        player->is_pausing = true;
        player->pause_began = rota->now;
    }
    if (player->is_pausing && has_come(rota, player->pause_began + rota->model->pause_seconds))
        player->is_pausing = false;
    if (player->place == PLACE_HOST && !player->is_pausing && !player->ticket)
        player->ticket = ++rota->tickets;
}

static void move(const struct rota *rota, struct player *player, enum place way)
{
    player->place = way;
    player->moved_at = rota->now + (double)player->job.memory / (double)rota->model->swap_rate;
}

static struct player *first_in_queue(struct rota *rota)
{
    struct player *first = NULL;
    FOR_EACH_PLAYER(player, rota)
    if (player->ticket && (!first || player->ticket < first->ticket))
        first = player;
    return first;
}

/* The longest idle first, and then the oldest turn. */
static bool leaves_sooner(const struct rota *rota, const struct player *a, const struct player *b)
{
    if (has_come(rota, idle_from(a)) || has_come(rota, idle_from(b)))
        return idle_from(a) < idle_from(b);
    return a->turn_began < b->turn_began;
}

static struct player *choose_victim(struct rota *rota)
{
    struct player *victim = NULL;
    FOR_EACH_PLAYER(player, rota)
    if (has_come(rota, may_leave_from(player)) && (!victim || leaves_sooner(rota, player, victim)))
        victim = player;
    return victim;
}

/* Begins turns in the order of the queue, until there have been `most`. Returns whether the first that is left waits
 * for another's turn to end. */
static bool serve_queue(struct rota *rota, unsigned most)
{
    struct player *first;
    while ((first = first_in_queue(rota)) && first->job.memory <= rota->free && rota->turns < most) {
        rota->free -= first->job.memory;
        rota->turns++;
        first->ticket = 0;
        first->turn_began = rota->now;
        move(rota, first, PLACE_COMING);
    }
    while (first && rota->free + rota->leaving < first->job.memory && rota->turns < most) {
        struct player *victim = choose_victim(rota);
        if (!victim)
            return true;
        rota->leaving += victim->job.memory;
        rota->swaps++;
        move(rota, victim, PLACE_LEAVING);
    }
    return false;
}

/* ---- Until the next moment */

static bool is_at_work(const struct player *player)
{
    return player->place == PLACE_DEVICE && !player->is_pausing;
}

static void set_speeds(struct rota *rota)
{
    double busy[MODEL_MOST_SHARERS], speeds[MODEL_MOST_SHARERS];
    unsigned count = 0;
    FOR_EACH_PLAYER(player, rota)
    if (is_at_work(player))
        busy[count++] = isinf(player->burst) ? player->job.busy : 1;
    contention_solve(busy, count, rota->model->switching, speeds);
    count = 0;
    FOR_EACH_PLAYER(player, rota)
    player->speed = is_at_work(player) ? speeds[count++] : player->is_pausing;
}

static double next_change(const struct rota *rota, const struct player *player, bool is_awaited)
{
    double next = is_awaited ? may_leave_from(player) : INFINITY;
    if (player->place == PLACE_COMING || player->place == PLACE_LEAVING)
        next = player->moved_at;
    if (player->is_pausing)
        return fmin(next, player->pause_began + rota->model->pause_seconds);
    return is_at_work(player) ? fmin(next, rota->now + player->burst_left / player->speed) : next;
}

/* Plays until that many turns have begun. */
static void play(struct rota *rota, unsigned turns)
{
    for (;;) {
        FOR_EACH_PLAYER(player, rota)
        catch_up(rota, player);
        bool is_awaited = serve_queue(rota, turns);
        if (rota->turns == turns)
            return;
        set_speeds(rota);
        double next = INFINITY;
        FOR_EACH_PLAYER(player, rota)
        next = fmin(next, next_change(rota, player, is_awaited));
        FOR_EACH_PLAYER(player, rota)
        {
            double done = player->speed * (next - rota->now);
            player->done += done;
            player->burst_left -= is_at_work(player) ? done : 0;
        }
        rota->now = next;
    }
}

/* A job that never uses the device leaves once and stays away. */
static bool plays(const struct sharer *job)
{
    return job->is_firm || job->busy > 0;
}

static struct player player_for(const struct model *model, const struct sharer *job)
{
    bool has_bursts = !job->is_firm && job->busy < 1 && model->pause_seconds > TURNS_PAUSE_SECONDS;
    double burst = has_bursts ? fmax(model->pause_seconds * job->busy / (1 - job->busy), 10 * instant) : INFINITY;
    return (struct player){
        .job = *job, .burst = burst, .burst_left = burst, .place = job->is_firm ? PLACE_DEVICE : PLACE_HOST};
}

double turns_solve(const struct model *model, const struct sharer *sharers, unsigned count, double *speeds)
{
    struct rota rota = {.model = model, .free = model->gpu_memory - count * (uint64_t)SHARER_CONTEXT_BYTES};
    uint64_t wanted = 0;
    unsigned takers = 0;
    for (const struct sharer *job = sharers; job < sharers + count; job++) {
        if (!plays(job))
            continue;
        rota.players[rota.count++] = player_for(model, job);
        rota.free -= job->is_firm ? job->memory : 0;
        wanted += job->is_firm ? 0 : job->memory;
        takers += !job->is_firm;
    }
    if (wanted <= rota.free)
        return 0;
    play(&rota, SETTLING_ROUNDS * takers);
    double began = rota.now;
    rota.swaps = 0;
    FOR_EACH_PLAYER(player, &rota)
    player->done = 0;
    play(&rota, (SETTLING_ROUNDS + MEASURED_ROUNDS) * takers);
    const struct player *player = rota.players;
    for (unsigned i = 0; i < count; i++) {
        if (!plays(&sharers[i]))
            continue;
        /* Pauses of one length can interleave better than the irregular ones of contention_solve. Without this bound, a
         * lack of memory would seem to make such jobs faster. */
        speeds[i] = fmin(isinf(player->burst) ? 1 : speeds[i], player->done / (rota.now - began));
        player++;
    }
    return rota.swaps / (rota.now - began);
}
