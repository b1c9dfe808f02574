/* What the client does with each kind of message from a worker. */
#pragma once

/* Gives the receiver and the bulk lanes their handlers. */
void messages_init(void);
