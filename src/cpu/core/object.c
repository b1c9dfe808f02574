#include "cpu/core/object.h"

enum { TABLE_BITS = 14 };

static LIST_HEAD(bucket, object) table[1 << TABLE_BITS];

static struct bucket *bucket_of(const void *handle)
{
    return &table[(uint64_t)(uintptr_t)handle * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS)];
}

void object_register(struct object *object, enum object_kind kind)
{
    object->kind = kind;
    LIST_INSERT_HEAD(bucket_of(object), object, in_table);
}

void object_unregister(struct object *object)
{
    if (object->kind)
        LIST_REMOVE(object, in_table);
    if (object->destroy)
        LIST_REMOVE(object, in_context);
    *object = (struct object){0};
}

bool object_is(const void *handle, enum object_kind kind)
{
    for (struct object *object = LIST_FIRST(bucket_of(handle)); object; object = LIST_NEXT(object, in_table))
        if (object == handle)
            return object->kind == kind;
    return false;
}
