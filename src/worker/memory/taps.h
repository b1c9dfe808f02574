/* Listens to the driver's copies and graphs, for memory/heat.h. Most of those calls go from the link to the driver with
 * no handler between. So in a lease that may spill, and only there, the taps take their places in the driver's table.
 */
#pragma once

/* Call it before the client's first call that could be tapped. It does nothing the second time. */
void taps_install(void);
