/* Copies with an end that is not on their stream's server. */
#include "client/bridge.h"
#include "client/copy_plan.h"
#include "client/ferry.h"
#include "client/memory.h"
#include "generated/client.h"

/* The worker that alone can reach an end. Null if any can, or none. */
static struct remote *owner_of(const struct end *end)
{
    const struct object *array = object_find(end->box.array, KIND_ARRAY);
    if (array || end->place != PLACE_DEVICE)
        return array ? array->remote : NULL;
    return memory_owner(end->box.address);
}

bool copy_is_afar(const struct plan *plan)
{
    if (!session_has_several())
        return false;
    const struct remote *near = plan_remote(plan), *to = owner_of(&plan->to), *from = owner_of(&plan->from);
    return (to && to != near) || (from && from != near);
}

static CUresult between_servers(const struct plan *plan, const struct stream *to, const struct stream *from)
{
    /* A shape that one server refuses must be known before the other has been given all its parts. */
    bool sure = plan->to.known && plan->from.known && end_is_line(&plan->to) && end_is_line(&plan->from);
    unsigned how = sure ? HOW_POST : HOW_WAIT;
    CUresult result = plan_check(plan);
    return result
               ? result
               : ferry_copy((struct ferry_end){&plan->to.box, to, how}, (struct ferry_end){&plan->from.box, from, how});
}

/* The copy runs in a stream beside each end, and the program's stream waits for it. */
CUresult copy_from_afar(const struct plan *plan, const struct stream *stream, enum copy_when when)
{
    struct remote *to = owner_of(&plan->to), *from = owner_of(&plan->from);
    struct detour detours[2] = {0};
    bool two = to && from && to != from, legacy = when == COPY_NOW;
    const struct end *first = to ? &plan->to : &plan->from;
    CUresult result = bridge_begin_detour(&detours[0], stream, to ? to : from, first->range.context, legacy);
    if (!result && two)
        result = bridge_begin_detour(&detours[1], stream, from, plan->from.range.context, legacy);
    if (!result && two) {
        result = between_servers(plan, detours[0].beside, detours[1].beside);
    } else if (!result) {
        struct plan moved = *plan;
        moved.stream = detours[0].beside->handle;
        moved.hold = 0;
        result = copy_on_one_server(&moved);
    }
    result = bridge_end_detour(&detours[1], result);
    return bridge_end_detour(&detours[0], result);
}
