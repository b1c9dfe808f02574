#include "cpu/core/user_object.h"

#include "cpu/core/object.h"
#include "cpu/core/task.h"

#include <limits.h>
#include <stdlib.h>

struct CUuserObject_st {
    struct object object;
    uint64_t references;
    uint64_t owned; /* how many of the references the program holds; graphs hold the rest */
    struct work *destructor;
};

struct user_reference {
    CUuserObject user;
    uint64_t count;
};

static void release(CUuserObject user, uint64_t count)
{
    user->references -= count;
    if (user->references)
        return;
    task_release(task_submit(NULL, user->destructor, NULL, 0));
    work_release(user->destructor);
    object_unregister(&user->object);
    free(user);
}

static struct user_reference *find_reference(struct pointers *list, CUuserObject user)
{
    for (size_t i = 0; i < list->count; i++) {
        struct user_reference *reference = list->items[i];
        if (reference->user == user)
            return reference;
    }
    return NULL;
}

/* Notes `count` references in a graph's list. The caller adjusts the object's own counts. */
static CUresult add_to_list(struct pointers *list, CUuserObject user, uint64_t count)
{
    struct user_reference *reference = find_reference(list, user);
    if (!reference) {
        reference = calloc(1, sizeof *reference);
        if (!reference || pointers_append(list, reference) != CUDA_SUCCESS) {
            free(reference);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        reference->user = user;
    }
    reference->count += count;
    return CUDA_SUCCESS;
}

CUresult user_references_copy(struct pointers *to, const struct pointers *from)
{
    for (size_t i = 0; i < from->count; i++) {
        const struct user_reference *reference = from->items[i];
        TRY(add_to_list(to, reference->user, reference->count));
        reference->user->references += reference->count;
    }
    return CUDA_SUCCESS;
}

void user_references_drop(struct pointers *list)
{
    for (size_t i = 0; i < list->count; i++) {
        struct user_reference *reference = list->items[i];
        release(reference->user, reference->count);
        free(reference);
    }
    pointers_clear(list);
}

static CUresult check_count(CUuserObject user, unsigned count)
{
    REQUIRE(object_is(user, OBJECT_USER) && count && count <= INT_MAX);
    return CUDA_SUCCESS;
}

CUresult user_references_retain(struct pointers *list, CUuserObject user, unsigned count, bool move)
{
    TRY(check_count(user, count));
    REQUIRE(!move || count <= user->owned);
    TRY(add_to_list(list, user, count));
    if (move)
        user->owned -= count;
    else
        user->references += count;
    return CUDA_SUCCESS;
}

CUresult user_references_release(struct pointers *list, CUuserObject user, unsigned count)
{
    TRY(check_count(user, count));
    struct user_reference *reference = find_reference(list, user);
    REQUIRE(reference && count <= reference->count);
    reference->count -= count;
    if (!reference->count) {
        pointers_remove(list, reference);
        free(reference);
    }
    release(user, count);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destroy, unsigned count, unsigned flags)
{
    DRIVER_ENTER();
    REQUIRE(out && count && count <= INT_MAX && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    struct work *destructor;
    TRY(host_work_create(destroy, data, &destructor));
    CUuserObject user = malloc(sizeof *user);
    if (!user) {
        work_release(destructor);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *user = (struct CUuserObject_st){.references = count, .owned = count, .destructor = destructor};
    object_register(&user->object, OBJECT_USER);
    *out = user;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject user, unsigned count)
{
    DRIVER_ENTER();
    TRY(check_count(user, count));
    user->references += count;
    user->owned += count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject user, unsigned count)
{
    DRIVER_ENTER();
    TRY(check_count(user, count));
    REQUIRE(count <= user->owned);
    user->owned -= count;
    release(user, count);
    return CUDA_SUCCESS;
}
