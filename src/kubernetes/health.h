/* The main thread of both commands: it answers Kubernetes' probes, and waits to be told to stop. */
#pragma once

#include <stdbool.h>

struct health {
    bool (*is_alive)(void); /* false if a restart would help */
    bool (*is_ready)(void);
};

/* Returns true after SIGTERM or SIGINT. Logs a failure. */
bool health_serve(const struct health *health);
