/* User objects: reference counts that graphs can hold, with a destructor that runs on one of the driver's threads. */
#include "cpu/core/graph.h"

#include <limits.h>
#include <stdlib.h>

struct CUuserObject_st {
    struct object object;
    uint64_t references;
    uint64_t owned; /* those of them that are the program's, not a graph's */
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

static struct user_reference *find_reference(CUgraph graph, CUuserObject user)
{
    for (size_t i = 0; i < graph->user_references.count; i++) {
        struct user_reference *reference = graph->user_references.items[i];
        if (reference->user == user)
            return reference;
    }
    return NULL;
}

/* Makes `count` references that already exist the graph's. */
static CUresult give(CUgraph graph, CUuserObject user, uint64_t count)
{
    struct user_reference *reference = find_reference(graph, user);
    if (!reference) {
        reference = calloc(1, sizeof *reference);
        if (!reference || pointers_append(&graph->user_references, reference) != CUDA_SUCCESS) {
            free(reference);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        reference->user = user;
    }
    reference->count += count;
    return CUDA_SUCCESS;
}

CUresult user_references_copy(CUgraph to, CUgraph from)
{
    for (size_t i = 0; i < from->user_references.count; i++) {
        const struct user_reference *reference = from->user_references.items[i];
        TRY(give(to, reference->user, reference->count));
        reference->user->references += reference->count;
    }
    return CUDA_SUCCESS;
}

void user_references_drop(CUgraph graph)
{
    for (size_t i = 0; i < graph->user_references.count; i++) {
        struct user_reference *reference = graph->user_references.items[i];
        release(reference->user, reference->count);
        free(reference);
    }
    pointers_clear(&graph->user_references);
}

static CUresult check_count(CUuserObject user, unsigned count)
{
    REQUIRE(object_is(user, OBJECT_USER) && count && count <= INT_MAX);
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

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject user, unsigned count, unsigned flags)
{
    DRIVER_ENTER();
    TRY(check_count(user, count));
    REQUIRE(object_is(graph, OBJECT_GRAPH) && (!flags || (flags == CU_GRAPH_USER_OBJECT_MOVE && count <= user->owned)));
    TRY(give(graph, user, count));
    if (flags)
        user->owned -= count;
    else
        user->references += count;
    return CUDA_SUCCESS;
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject user, unsigned count)
{
    DRIVER_ENTER();
    TRY(check_count(user, count));
    REQUIRE(object_is(graph, OBJECT_GRAPH));
    struct user_reference *reference = find_reference(graph, user);
    REQUIRE(reference && count <= reference->count);
    reference->count -= count;
    if (!reference->count) {
        pointers_remove(&graph->user_references, reference);
        free(reference);
    }
    release(user, count);
    return CUDA_SUCCESS;
}
