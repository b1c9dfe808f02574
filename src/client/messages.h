/* What the client does with each kind of message from a worker. */
#pragma once

/* Gives the receiver its handlers. */
void messages_init(void);
