/* Notes what the worker has ever asked of the driver that bears on a checkpoint. It stands between the worker and
 * those functions of the driver, so it also sees what the worker does for its own purposes. */
#pragma once

#include <stdbool.h>

/* Call it before the client's first call, while no other thread calls the driver; or never. */
void history_init(void);

/* Whether that has been called. Otherwise nothing is known, and so no checkpoint is safe. */
bool history_is_kept(void);

/* What the worker has used that a checkpoint is not known to carry, as the object of "it has used"; or null. */
const char *history_obstacle(void);

/* How many contexts the worker has made for itself, which the table of objects lacks. */
unsigned history_own_contexts(void);
