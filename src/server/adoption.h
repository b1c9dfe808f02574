/* Takes over the leases and the workers that an earlier server has left running. */
#pragma once

#include "server/control.h"

/* Call it before the server answers anybody. Says what it has adopted, and warns of what it could not. */
void adoption_run(struct control *control);
