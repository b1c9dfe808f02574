/* Turns options into a server's settings, for `yonder serve` and for a run's private server. Both functions log a
 * failure. */
#pragma once

#include "server/config/settings.h"

/* Fills in all but the tenants, the devices, the ledger, the state folder and the sandbox. */
int server_read_options(struct server_config *config);

/* Fills in only the settings that a reload may change. */
int server_read_live_options(struct server_config *config);
