#include "client/rpc/route.h"

#include "client/state/device.h"
#include "client/state/object.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/thread.h"
#include "wire/codec.h"

enum clue { CLUE_STREAM, CLUE_OBJECT, CLUE_ADDRESS, CLUE_DEVICE, CLUE_COUNT };

struct search {
    struct codec codec;
    struct remote *found[CLUE_COUNT];
};

struct remote *route_current(void)
{
    const struct object *context = object_find(this_thread.current, KIND_CONTEXT);
    return context ? context->remote : session.remotes;
}

static void note(struct search *search, enum clue clue, struct remote *remote)
{
    if (!search->found[clue])
        search->found[clue] = remote;
}

static void note_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    struct search *search = (struct search *)codec;
    const struct object *object = kind == KIND_DEVICE ? NULL : object_find((void *)*value, kind);
    if (kind == KIND_DEVICE)
        note(search, CLUE_DEVICE, device_remote((CUdevice)*value));
    else if (kind == KIND_STREAM)
        note(search, CLUE_STREAM, object ? object->remote : route_current());
    else if (object && kind != KIND_LIBRARY && handle_kind(*value) != KIND_KERNEL)
        note(search, CLUE_OBJECT, object->remote);
}

struct remote *route_call(const struct wire_call *call, const uint64_t *arguments)
{

    struct search search = {.codec.handle = note_handle};
    codec_visit_handles(&search.codec, call, arguments);
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & PASS_ADDRESS)
            note(&search, CLUE_ADDRESS, range_owner(arguments[i]));
    for (enum clue clue = 0; clue < CLUE_COUNT; clue++)
        if (search.found[clue])
            return search.found[clue];
    return route_current();
}
