/* Counts the program's threads that are blocked in the client, and so are not reading memory. If all others are, a
 * thread can scan or change mirrored memory without stopping any. */
#pragma once

#include <stdbool.h>

/* Call these before and after a wait. The client's own threads always count as parked, so the callback thread calls
 * parking_leave before it runs a host function of the program, and parking_enter after it. */
void parking_enter(void);
void parking_leave(void);

/* If no other thread is running the program's code, returns true, and none will until parking_release. One thread at a
 * time. */
bool parking_hold_if_alone(void);
void parking_release(void);
