#include "cpu/core/context.h"

/* Each thread's stack of current contexts. Its items are on the heap because a library loaded by dlopen gets little
 * static thread-local storage. The key only serves to free them when the thread ends. */
static _Thread_local struct pointers stack;
static pthread_key_t stack_key;

static void free_stack(void *own)
{
    pointers_clear(own);
}

__attribute__((constructor)) static void create_stack_key(void)
{
    pthread_key_create(&stack_key, free_stack);
}

CUresult context_push(CUcontext context)
{
    if (!stack.capacity)
        pthread_setspecific(stack_key, &stack);
    return pointers_append(&stack, context);
}

CUcontext context_top(void)
{
    return stack.count ? stack.items[stack.count - 1] : NULL;
}

void context_pop(void)
{
    stack.count--;
}

CUcontext context_current(void)
{
    return context_top() && context_top()->active ? context_top() : NULL;
}

CUresult context_get_active(CUcontext handle, CUcontext *context)
{
    if (handle ? !object_is(handle, OBJECT_CONTEXT) : !context_top())
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = handle ? handle : context_top();
    return (*context)->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_get(CUcontext handle, CUcontext *context)
{
    TRY(context_get_active(handle, context));
    return (*context)->error;
}

void context_adopt(CUcontext context, struct object *object, enum object_kind kind, void (*destroy)(void *self))
{
    object_register(object, kind);
    object->destroy = destroy;
    LIST_INSERT_HEAD(&context->owned, object, in_context);
}

void context_fail(CUcontext context, CUresult result)
{
    if (result != CUDA_SUCCESS && !context->error) {
        context->error = result;
        context->failed = true;
    }
}

CUresult context_check_if_any(void)
{
    return context_top() ? context_get(NULL, &(CUcontext){NULL}) : CUDA_SUCCESS;
}
