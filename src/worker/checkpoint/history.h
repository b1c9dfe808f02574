/* Notes what the worker has ever asked of the driver that bears on a checkpoint. It stands between the worker and
 * those functions of the driver, so it also sees what the worker does for its own purposes. */
#pragma once

/* Call it once the driver is loaded, while there is only one thread. */
void history_init(void);

/* What the worker has used that a checkpoint is not known to carry, as the object of "it has used"; or null. */
const char *history_obstacle(void);

/* How many contexts the worker has made for itself, which the table of objects lacks. */
unsigned history_own_contexts(void);
