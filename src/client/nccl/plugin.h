/* The network plug-in for NCCL, whose messages go from worker to worker. docs/nccl.md describes it. */
#pragma once

#include "nccl/interface.h"

extern const struct nccl_network nccl_plugin;
