/* Carries out a planned copy, by the route that its two ends call for. */
#pragma once

#include "client/work/copy_plan.h"

/* For ends that are in the client or on the server of the copy's stream, and not both in host memory. */
CUresult copy_on_one_server(struct plan *plan);

/* For two ends in host memory. CUDA makes such copies synchronous. */
CUresult copy_within_client(struct plan *plan);

/* For ends that the worker has: device memory, or mirrored host memory. */
CUresult copy_within_worker(const struct plan *plan);

/* For a graph's copy: mirrors whatever host memory it names, since the graph will run without the client. */
CUresult copy_mirror_ends(const struct plan *plan);
