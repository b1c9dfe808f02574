#include "client/rpc/function.h"

#include "client/state/object.h"
#include "client/state/settings.h"
#include "generated/remote.h"

#include <sys/param.h>

void function_note(struct object *object, const char *name, const yd_parameter *layout, unsigned count)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct function *function = function_state(object);
    /* Another thread may have asked at the same time. */
    pthread_mutex_lock(&lock);
    if (!function->described) {
        function->name = name;
        function->layout = layout;
        function->count = count;
        for (unsigned i = 0; i < count; i++)
            function->size = MAX(function->size, (size_t)layout[i].offset + layout[i].size);
        object->settings = settings_of_name(name);
        function->described = true;
    }
    pthread_mutex_unlock(&lock);
}

struct function *function_describe(struct object *object)
{
    struct function *function = function_state(object);
    const char *name = NULL;
    const yd_parameter *layout;
    unsigned count;
    struct call_options options = {.server = function->everywhere ? NULL : object->remote};
    if (remote_ydDescribeFunction_with(options, object_handle(object), &name, &layout, &count) || !name)
        return NULL;
    function_note(object, name, layout, count);
    return function;
}
