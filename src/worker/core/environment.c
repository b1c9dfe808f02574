#include "worker/core/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool environment_matches(const yd_variables *variables)
{
    for (int i = 0; i < YD_VARIABLES; i++) {
        const char *wanted = variables->values[i], *own = getenv(variables_passed[i].name);
        own = own ? own : variables_passed[i].usual;
        if (*wanted && (!own || strncmp(own, wanted, YD_VARIABLE_SIZE) != 0))
            return false;
    }
    return true;
}

static bool is_replaced(const char *entry, const yd_variables *variables)
{
    for (int i = 0; i < YD_VARIABLES; i++) {
        size_t length = strlen(variables_passed[i].name);
        if (*variables->values[i] && strncmp(entry, variables_passed[i].name, length) == 0 && entry[length] == '=')
            return true;
    }
    return false;
}

/* setenv could free the list while another thread is in getenv. So this builds a new list, and leaves the old one. */
bool environment_apply(const yd_variables *variables)
{
    static char entries[YD_VARIABLES][64 + YD_VARIABLE_SIZE];
    size_t count = 0;
    while (environ[count])
        count++;
    char **list = calloc(count + YD_VARIABLES + 1, sizeof *list), **end = list;
    if (!list)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!is_replaced(environ[i], variables))
            *end++ = environ[i];
    for (int i = 0; i < YD_VARIABLES; i++) {
        if (!*variables->values[i])
            continue;
        snprintf(entries[i], sizeof entries[i], "%s=%.*s", variables_passed[i].name, YD_VARIABLE_SIZE - 1,
                 variables->values[i]);
        *end++ = entries[i];
    }
    __atomic_store_n(&environ, list, __ATOMIC_RELEASE);
    return true;
}
