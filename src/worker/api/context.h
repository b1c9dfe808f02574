/* The calls that create, synchronise and destroy contexts. */
#pragma once

/* Creates the first device's primary context before any client has asked for it, so that a client starts sooner. */
void context_warm(void);

/* Releases that context, for a client that has hidden the device. */
void context_cool(void);
