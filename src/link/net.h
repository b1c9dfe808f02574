/* Until its last includers have moved. */
#include "link/core/net.h"
