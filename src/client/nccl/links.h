/* Tells NCCL which of a GPU's NVLinks end at other GPUs.
 *
 * NCCL looks up each link's far end on this node's buses, and takes one that is not there for a switch. GPUs that are
 * bridged in pairs would then all seem linked, and get a protocol that is safe only over NVLink. */
#pragma once

/* Returns the path of a file for NCCL_TOPO_FILE about the current device, or null if that has no such link. */
const char *links_describe(void);
