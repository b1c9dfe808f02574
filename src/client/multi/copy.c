#include "client/multi/copy.h"

#include "client/multi/detour.h"
#include "client/multi/direct.h"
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

static CUresult between_servers(const struct plan *plan, struct detour *to, struct detour *from)
{
    /* A copy with rows or slices waits for each part's result, so that if one server refuses the shape, the other has
     * not already been given all its parts. */
    bool sure = plan->to.known && plan->from.known && end_is_line(&plan->to) && end_is_line(&plan->from);
    enum call_mode mode = sure ? MODE_POST : MODE_WAIT;
    CUresult result = plan_check(plan);
    if (result)
        return result;
    struct relay_end target = {&plan->to.box, to->temporary, mode}, source = {&plan->from.box, from->temporary, mode};
    if (!direct_is_possible(to->temporary, from->temporary))
        return relay_copy(target, source);
    result = direct_copy(target, source, &to->direct_copy);
    from->direct_copy = to->direct_copy;
    return result;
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
        result = between_servers(plan, &detours[0], &detours[1]);
    } else if (!result) {
        struct plan moved = *plan;
        moved.stream = detours[0].temporary->handle;
        moved.wait_follows = false;
        result = copy_on_one_server(&moved);
    }
    result = detour_end(&detours[1], result);
    return detour_end(&detours[0], result);
}
