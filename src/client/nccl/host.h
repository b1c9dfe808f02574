/* Makes NCCL take a rank's server for its host, so that ranks use its peer-to-peer transport if their GPUs are peers,
 * whichever nodes their processes are on, and otherwise its network transport.
 *
 * NCCL asks the C library three things to learn where a rank is, and the client answers those calls of NCCL's.
 *
 *   getenv("NCCL_HOSTID")          The host's name: here that of the device's peer group (account/peers.h). NCCL asks
 *                                  once in a process. Other variables get defaults if the user has not set them.
 *   stat("/dev/shm")               Ranks of one host are peers only if its device number is the same. NCCL asks for
 *                                  each rank, so this also parts the servers of one process.
 *   readlink("/proc/self/ns/pid")  With the process id, the name of a process on its host. Those of two nodes can be
 *                                  equal, and NCCL would then follow the other's pointers.
 *
 * Setting variables would not do. They cannot change the last two, would overrule the user's nccl.conf, and would pass
 * to child processes, whose devices may differ. */
#pragma once

/* Does that for each NCCL that has been loaded since the last call. YONDER_KEEP_NCCL=1 turns it off. */
void nccl_follow_servers(void);
