/* The journal's compaction, against a model of objects that are made from each other, set and destroyed. */
#include "worker/journal/journal.h"
#include "worker/journal/rules.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SLOTS = 6, SETTINGS = 2, MOST_SERIALS = 1 << 16 };

enum verb { MAKE, CLONE, SET, SET_FROM, ADD, DESTROY, VERBS };

struct call {
    struct entry entry;
    enum verb verb;
    uint64_t serials[2]; /* its subject, and what it reads */
    uint64_t setting, value;
};

struct world {
    struct thing {
        bool exists;
        uint64_t structure, settings[SETTINGS];
    } things[MOST_SERIALS];
};

static struct world original, replayed;
static uint64_t slots[SLOTS], last_serial;

static void release(struct entry *entry)
{
    free(entry);
}

static struct journal journal = {.release = release};

static uint64_t state_of(const struct thing *thing)
{
    assert_true(thing->exists);
    return hash_bytes(thing->structure, thing->settings, sizeof thing->settings);
}

static void perform(struct world *world, const struct call *call)
{
    struct thing *subject = &world->things[call->serials[0]];
    assert_true(subject->exists == (call->verb != MAKE && call->verb != CLONE));
    uint64_t value = call->serials[1] ? state_of(&world->things[call->serials[1]]) : call->value;
    if (call->verb == SET || call->verb == SET_FROM)
        subject->settings[call->setting] = value;
    else
        subject->structure = hash_mix(subject->structure, value);
    subject->exists = call->verb != DESTROY;
}

static void make_call(enum verb verb, uint64_t subject, uint64_t source)
{
    struct call *call = malloc(sizeof *call);
    *call = (struct call){
        {.bytes = sizeof *call}, verb, {subject, source}, (uint64_t)random() % SETTINGS, (uint64_t)random()};
    const struct serials own = {call->serials, 1}, both = {call->serials, source ? 2 : 1};
    struct entry *entry = &call->entry;
    entry->made = verb == MAKE || verb == CLONE ? own : (struct serials){0};
    entry->ended = verb == DESTROY ? own : (struct serials){0};
    entry->named = entry->made.count ? (struct serials){call->serials + 1, source != 0} : both;
    entry->owner = entry->family = verb == SET || verb == SET_FROM || verb == ADD ? subject : 0;
    entry->key = verb == SET || verb == SET_FROM ? hash_mix(subject, call->setting) | 1 : 0;
    perform(&original, call);
    assert_true(journal_add(&journal, entry));
}

static void take_random_step(void)
{
    uint64_t *slot = &slots[random() % SLOTS], other = slots[random() % SLOTS];
    enum verb verb = *slot ? SET + random() % (VERBS - SET) : random() % SET;
    bool reads = verb == CLONE || verb == SET_FROM;
    if (reads && (!other || other == *slot))
        return;
    *slot = *slot ? *slot : ++last_serial;
    make_call(verb, *slot, reads ? other : 0);
    *slot = verb == DESTROY ? 0 : *slot;
}

/* As a move does in each round. */
static void replay_the_rest(void)
{
    journal_compact(&journal);
    for (; journal.pinned < journal_count(&journal); journal.pinned++)
        perform(&replayed, (const struct call *)journal_at(&journal, journal.pinned));
    for (uint64_t serial = SERIAL_OF_WORKER + 1; serial <= last_serial; serial++) {
        assert_true(replayed.things[serial].exists == original.things[serial].exists);
        if (original.things[serial].exists)
            assert_int_equal(state_of(&replayed.things[serial]), state_of(&original.things[serial]));
    }
}

static void forget(struct world *world)
{
    memset(world, 0, (last_serial + 1) * sizeof(struct thing));
}

static void start(unsigned seed)
{
    srandom(seed);
    journal_clear(&journal);
    forget(&original);
    forget(&replayed);
    memset(slots, 0, sizeof slots);
    last_serial = SERIAL_OF_WORKER;
}

static void a_replay_gives_the_live_objects_as_they_are(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 300; seed++) {
        start(seed);
        for (int step = 0; step < 400; step++) {
            take_random_step();
            if (random() % 20 == 0)
                journal_compact(&journal);
            if (random() % 40 == 0)
                replay_the_rest();
            if (random() % 150 == 0) {
                journal.pinned = 0;
                forget(&replayed);
            }
        }
        replay_the_rest();
    }
    start(0);
}

/* As a program that updates an executable graph from a new capture at each step. */
static void it_does_not_grow_while_the_state_does_not(void **state)
{
    (void)state;
    start(1);
    uint64_t lasting = ++last_serial;
    make_call(MAKE, lasting, 0);
    for (int step = 0; step < 50000; step++) {
        make_call(MAKE, ++last_serial, 0);
        make_call(ADD, last_serial, 0);
        make_call(SET_FROM, lasting, last_serial);
        make_call(DESTROY, last_serial, 0);
        assert_in_range(journal.bytes, 0, (1 << 20) + 20 * sizeof(struct call));
    }
    replay_the_rest();
    assert_int_equal(journal_count(&journal), 1 + 4 * SETTINGS);
    start(0);
}

static void every_call_has_a_rule(void **state)
{
    (void)state;
    for (unsigned opcode = 0; opcode < OP_LIMIT; opcode++) {
        const struct wire_call *call = &wire_calls[opcode];
        const struct rule *rule = rule_for(opcode);
        if (call->name && rule->effect == EFFECT_UNKNOWN)
            fail_msg("%s needs a rule in src/worker/journal/rules.c", call->name);
        assert_true(rule->address <= call->count && rule->size <= call->count && rule->answer <= call->count);
        assert_true(!rule->answer || call->parameters[rule->answer - 1].passing & PASS_OUT);
        assert_true(!rule->address || !call->parameters[rule->address - 1].items.size);
        assert_true(rule->key < ARGUMENT_BIT(call->count + 1));
        for (unsigned i = 0; i < call->count; i++) {
            assert_false(rule->key & ARGUMENT_BIT(i + 1) && call->parameters[i].items.size);
            assert_false(call->parameters[i].passing & PASS_SETTING && rule->effect != EFFECT_SETS);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replay_gives_the_live_objects_as_they_are),
        cmocka_unit_test(it_does_not_grow_while_the_state_does_not),
        cmocka_unit_test(every_call_has_a_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
