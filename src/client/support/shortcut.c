#include "client/support/shortcut.h"

#include "base/log.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *const shortcut_names[SHORTCUT_COUNT] = {"posted",    "cache",  "idle",     "early",  "staging",
                                                    "sharing",   "ahead",  "tracking", "paging", "uploads",
                                                    "streaming", "arenas", "frees",    "direct"};

unsigned shortcuts_disabled;

bool shortcuts_read(void)
{
    const char *list = getenv("YONDER_DISABLE");
    for (size_t length; list && *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ", ");
        unsigned named = length == 3 && strncasecmp(list, "all", length) == 0 ? ~0U : 0;
        for (int i = 0; i < SHORTCUT_COUNT; i++)
            if (length == strlen(shortcut_names[i]) && strncasecmp(list, shortcut_names[i], length) == 0)
                named = 1U << i;
        if (!named) {
            log_error(
                "YONDER_DISABLE names \"%.*s\". Use posted, cache, idle, early, staging, sharing, ahead, tracking, "
                "paging, uploads, streaming, arenas, frees, direct or all.",
                (int)length, list);
            return false;
        }
        shortcuts_disabled |= named;
    }
    return true;
}
