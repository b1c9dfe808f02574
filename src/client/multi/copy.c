#include "client/multi/copy.h"

#include "client/multi/detour.h"
#include "client/multi/relay.h"
#include "client/state/object.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/work/copy.h"
#include "client/work/copy_plan.h"

/* The only worker that can reach this end of a copy. Null for host memory, and for an address that no worker owns. */
static struct remote *owner_of(const struct end *end)
{
    const struct object *array = object_find(end->box.array, KIND_ARRAY);
    if (array || end->residence != IN_DEVICE)
        return array ? array->remote : NULL;
    return range_owner(end->box.address);
}

bool copy_spans_servers(const struct plan *plan)
{
    if (!session_has_several())
        return false;
    struct remote *near = plan_remote(plan), *to = owner_of(&plan->to), *from = owner_of(&plan->from);
    return (to && to != near) || (from && from != near);
}

static CUresult between_servers(const struct plan *plan, const struct stream *to, const struct stream *from)
{
    /* A copy with rows or slices waits for each part's result, so that if one server refuses the shape, the other has
     * not already been given all its parts. */
    bool sure = plan->to.known && plan->from.known && end_is_line(&plan->to) && end_is_line(&plan->from);
    enum call_mode mode = sure ? MODE_POST : MODE_WAIT;
    CUresult result = plan_check(plan);
    return result ? result
                  : relay_copy((struct relay_end){&plan->to.box, to, mode},
                               (struct relay_end){&plan->from.box, from, mode});
}

/* The copy runs in a temporary stream on the server of each end, and the program's stream waits for it. */
CUresult copy_across_servers(const struct plan *plan, const struct stream *stream, enum copy_when when)
{
    struct remote *to = owner_of(&plan->to), *from = owner_of(&plan->from);
    struct detour detours[2] = {0};
    bool two = to && from && to != from, legacy = when == COPY_NOW;
    const struct end *first = to ? &plan->to : &plan->from;
    CUresult result = detour_begin(&detours[0], stream, to ? to : from, first->range.context, legacy);
    if (!result && two)
        result = detour_begin(&detours[1], stream, from, plan->from.range.context, legacy);
    if (!result && two) {
        result = between_servers(plan, detours[0].temporary, detours[1].temporary);
    } else if (!result) {
        struct plan moved = *plan;
        moved.stream = detours[0].temporary->handle;
        moved.wait_follows = false;
        result = copy_on_one_server(&moved);
    }
    result = detour_end(&detours[1], result);
    return detour_end(&detours[0], result);
}
