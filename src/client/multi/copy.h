/* Copies with an end that is not on their stream's server. */
#pragma once

#include "client/work/copy_plan.h"

bool copy_spans_servers(const struct plan *plan);
CUresult copy_across_servers(const struct plan *plan, const struct stream *stream, enum copy_when when);
