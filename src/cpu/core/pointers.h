/* A growing array of pointers. A zeroed one is empty. It does not own what its items point to. */
#pragma once

#include "cpu/core/driver.h"

struct pointers {
    void **items;
    size_t count, capacity;
};

CUresult pointers_insert(struct pointers *list, size_t index, void *item);
CUresult pointers_append(struct pointers *list, void *item);
void pointers_remove_at(struct pointers *list, size_t index);
void pointers_remove(struct pointers *list, const void *item);
bool pointers_contain(const struct pointers *list, const void *item);
void pointers_clear(struct pointers *list);
