/* How urgent a lease's work is. A zeroed request has the normal priority. */
#pragma once

#include <stdbool.h>
#include <strings.h>

enum priority { PRIORITY_LOW = -1, PRIORITY_NORMAL, PRIORITY_HIGH };

static inline const char *priority_name(enum priority priority)
{
    return priority == PRIORITY_LOW ? "low" : priority == PRIORITY_HIGH ? "high" : "normal";
}

static inline bool priority_parse(const char *text, enum priority *out)
{
    for (int priority = PRIORITY_LOW; priority <= PRIORITY_HIGH; priority++) {
        if (strcasecmp(text, priority_name(priority)) == 0) {
            *out = priority;
            return true;
        }
    }
    return false;
}
