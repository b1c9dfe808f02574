#include "client/support/environment.h"

#include "base/log.h"
#include "wire/variables.h"

#include <stdlib.h>

bool environment_blocks_launches;
yd_variables environment_variables;

static const struct {
    const char *name, *reason;
} ignored[] = {
    {"CUDA_DEVICE_WAITS_ON_EXCEPTION", "it would halt a shared GPU for a debugger that cannot attach"},
    {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "the dump would be written on the server"},
    {"CUDA_INJECTION64_PATH", "it would load code on the server"},
};

void environment_read(void)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    environment_blocks_launches = blocking && strtol(blocking, NULL, 10) != 0;
    for (int i = 0; i < YD_VARIABLES; i++) {
        const char *value = getenv(variables_passed[i].name);
        if (value && strlen(value) >= YD_VARIABLE_SIZE)
            log_warn("%s is ignored: \"%.40s\" is not one of its values.", variables_passed[i].name, value);
        else if (value)
            stpcpy(environment_variables.values[i], value);
    }
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++) {
        const char *value = getenv(ignored[i].name);
        if (value && *value && strcmp(value, "0") != 0)
            log_warn("%s is ignored: %s. Use it on the GPU's own node.", ignored[i].name, ignored[i].reason);
    }
}

bool environment_needs_cold_worker(void)
{
    for (int i = 0; i < YD_VARIABLES; i++) {
        const char *value = getenv(variables_passed[i].name), *usual = variables_passed[i].usual;
        if (value && *value && (!usual || strcmp(value, usual) != 0))
            return true;
    }
    return false;
}
