/* Placement for a program that loads the client without `yonder run`. Its variables say what it asks for, and it gets
 * an implicit lease, which ends with its workers.
 *
 * libcuda and libnvidia-ml each have a copy of this module, and must show the same devices. Whichever starts first
 * leaves its choice where the other finds it. Each library must call these under its own lock. */
#pragma once

/* For libcuda, before it connects: takes the lease, and has links go to it. It does nothing under an inherited lease or
 * if no server is set. Logs a failure. */
int own_lease_take(void);

/* Call it once the links are connected or have failed. From then on only the workers hold the lease. */
void own_lease_hand_over(void);

/* For libnvidia-ml, before it connects: has links go to the process's lease or, if there is none yet, to the devices
 * that one would get. It takes no lease, and so needs no free device. Logs a failure. */
int own_lease_look(void);
