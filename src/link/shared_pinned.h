/* Pinned memory that client and worker really share, where their link is shared memory. */
#pragma once

#include "base/spans.h"
#include "link/link.h"

bool shared_pinned_available(const struct lane *command);

/* Replaces reserved pages of the pinned zone with those that the other end has at the same addresses. */
bool shared_pinned_map(const struct lane *command, struct span pages);

/* Frees the pages for both ends. They are zero when they are next mapped. */
void shared_pinned_unmap(struct span pages);
