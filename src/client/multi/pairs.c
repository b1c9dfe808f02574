#include "client/multi/pairs.h"

#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "generated/remote.h"
#include "link/direct.h"

#include <stdio.h>
#include <sys/param.h>

enum {
    FEWEST_LANES = 2,
    /* A lane's failure may take seconds to show. So lanes that replace others must last this long to be replaced. */
    TRIAL_US = 60000000,
};

enum state { STATE_UNTRIED, STATE_JOINED, STATE_APART };

struct pair {
    enum state state;
    unsigned moves;       /* of its two workers, when it got that state */
    struct remote *guest; /* the one that has opened the lanes */
    struct remote *host;
    int64_t rejoined_us; /* 0 for its first lanes */
};

/* The two names are copied, since a move frees a link. */
struct attempt {
    struct net_name guest, host;
    struct direct_outcome outcome;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;      /* guards the pairs; held across the round trips */
static struct pair pairs[LINK_MAX_SERVERS][LINK_MAX_SERVERS]; /* the lower index first */

static atomic_uint moves[LINK_MAX_SERVERS];

/* By the guest's index, and then the host's. Only the guest's word counts, since it is ordered with its answer to the
 * next ydJoinPeer. */
static atomic_bool parted[LINK_MAX_SERVERS][LINK_MAX_SERVERS];

void pairs_note_parted(const struct remote *remote, const struct remote *peer)
{
    parted[remote->index][peer->index] = true;
}

void pairs_note_moved(const struct remote *remote)
{
    moves[remote->index]++;
}

static void copy_name(struct remote *remote, struct net_name *name)
{
    pthread_rwlock_rdlock(&remote->staying);
    snprintf(name->text, sizeof name->text, "%s", link_server_name(remote->link));
    pthread_rwlock_unlock(&remote->staying);
}

static bool try_join(struct pair *pair, struct remote *guest, struct remote *host, struct attempt *attempt)
{
    struct direct_invitation invitation;
    unsigned count = MIN(MAX(pace_processors(), FEWEST_LANES), DIRECT_MOST_LANES);
    pthread_rwlock_rdlock(&host->staying);
    link_invite(host->link, guest->index, count, &invitation);
    pthread_rwlock_unlock(&host->staying);
    copy_name(guest, &attempt->guest);
    copy_name(host, &attempt->host);
    pair->guest = guest;
    pair->host = host;
    parted[guest->index][host->index] = false;
    char *problem = attempt->outcome.problem;
    *problem = '\0';
    CUresult result =
        remote_ydJoinPeer_with(OPTIONS(.server = guest), host->index, &invitation, sizeof invitation, problem);
    explicit_bzero(&invitation, sizeof invitation);
    problem[sizeof attempt->outcome.problem - 1] = '\0';
    return !result && !*problem;
}

static void warn(const struct attempt *attempt, const char *problem)
{
    char clean[DIRECT_PROBLEM_SIZE];
    text_clean(clean, sizeof clean, problem);
    log_warn(
        "copies between %s and %s pass through this machine, which is slower: %s. Let the servers reach each other "
        "under these names; \"yonder doctor\" checks that.",
        attempt->guest.text, attempt->host.text, clean);
}

static unsigned count_moves(const struct remote *one, const struct remote *other)
{
    return moves[one->index] + moves[other->index];
}

/* Lanes carry both directions, so it is enough that either server reaches the other. An attempt fails with no problem
 * if the session is lost, which has had its own line. */
static void join_locked(struct pair *pair, struct remote *one, struct remote *other)
{
    struct attempt first, second;
    bool joined = try_join(pair, one, other, &first) || try_join(pair, other, one, &second);
    pair->state = joined ? STATE_JOINED : STATE_APART;
    if (joined)
        log_info("joined the workers on %s and %s.", first.guest.text, first.host.text);
    else if (*first.outcome.problem && pair->moves == count_moves(one, other))
        warn(&first, first.outcome.problem);
}

static void handle_parting_locked(struct pair *pair)
{
    bool is_on_trial = pair->rejoined_us && pace_now_us() - pair->rejoined_us < TRIAL_US;
    pair->state = is_on_trial ? STATE_APART : STATE_UNTRIED;
    pair->rejoined_us = pace_now_us();
    if (!is_on_trial)
        return;
    struct attempt last;
    copy_name(pair->guest, &last.guest);
    copy_name(pair->host, &last.host);
    warn(&last, "the connections between them have broken twice in a minute");
}

bool pairs_join(struct remote *one, struct remote *other)
{
    struct pair *pair = &pairs[MIN(one->index, other->index)][MAX(one->index, other->index)];
    pthread_mutex_lock(&lock);
    unsigned moves_now = count_moves(one, other);
    if (pair->moves != moves_now)
        *pair = (struct pair){.moves = moves_now};
    if (pair->state == STATE_JOINED && parted[pair->guest->index][pair->host->index])
        handle_parting_locked(pair);
    if (pair->state == STATE_UNTRIED)
        join_locked(pair, one, other);
    bool joined = pair->state == STATE_JOINED;
    pthread_mutex_unlock(&lock);
    return joined;
}
