/* CUDA_VISIBLE_DEVICES. */
#pragma once

#include "wire/call.h"

/* Gives each of `present` devices the ordinal that `list` makes it, or a negative one. A null list shows them all. */
CUresult visible_choose(const char *list, const CUuuid *uuids, int present, int *ordinals, int *count);
