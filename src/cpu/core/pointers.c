#include "cpu/core/pointers.h"

#include <stdlib.h>
#include <string.h>

CUresult pointers_insert(struct pointers *list, size_t index, void *item)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 4;
        void **items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return CUDA_ERROR_OUT_OF_MEMORY;
        list->items = items;
        list->capacity = capacity;
    }
    memmove(list->items + index + 1, list->items + index, (list->count - index) * sizeof *list->items);
    list->items[index] = item;
    list->count++;
    return CUDA_SUCCESS;
}

CUresult pointers_append(struct pointers *list, void *item)
{
    return pointers_insert(list, list->count, item);
}

void pointers_remove_at(struct pointers *list, size_t index)
{
    list->count--;
    memmove(list->items + index, list->items + index + 1, (list->count - index) * sizeof *list->items);
}

void pointers_remove(struct pointers *list, const void *item)
{
    for (size_t i = list->count; i-- > 0;) {
        if (list->items[i] == item) {
            pointers_remove_at(list, i);
            return;
        }
    }
}

bool pointers_contain(const struct pointers *list, const void *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

void pointers_clear(struct pointers *list)
{
    free(list->items);
    *list = (struct pointers){0};
}
