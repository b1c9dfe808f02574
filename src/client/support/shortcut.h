/* Shortcuts: the ways in which the client saves a round trip or a copy without changing a result. Each can be turned
 * off with YONDER_DISABLE, and is counted in the statistics. */
#pragma once

#include <stdbool.h>

enum shortcut {
    SHORTCUT_POSTED,    /* calls return before the worker has run them */
    SHORTCUT_CACHE,     /* answers are remembered */
    SHORTCUT_IDLE,      /* waits and queries are answered from pushed completions */
    SHORTCUT_EARLY,     /* pinned sources are read before their stream reaches the copy */
    SHORTCUT_STAGING,   /* pinned memory is not mirrored until the device may see its address */
    SHORTCUT_SHARING,   /* over shared memory, pinned memory is the same memory at both ends */
    SHORTCUT_AHEAD,     /* a host function is called as soon as the work before it is seen to be done */
    SHORTCUT_TRACKING,  /* only the pages that Linux reports as written are compared with their twins */
    SHORTCUT_PAGING,    /* managed memory is mirrored only where the program touches it */
    SHORTCUT_UPLOADS,   /* a wait for uploads whose bytes the client has taken is answered there */
    SHORTCUT_STREAMING, /* a stream passes a large download once its bytes are sent */
    SHORTCUT_ARENAS,    /* the client picks the addresses of device memory */
    SHORTCUT_FREES,     /* the wait inside cuMemFree is put off until something could tell */
    SHORTCUT_DIRECT,    /* copies and NCCL's messages between servers do not pass through the client */
    SHORTCUT_COUNT,
};

extern const char *const shortcut_names[SHORTCUT_COUNT];

extern unsigned shortcuts_disabled; /* a bit for each */

/* Reads YONDER_DISABLE. Logs a bad value and returns false. */
bool shortcuts_read(void);

static inline bool shortcut_enabled(enum shortcut shortcut)
{
    return !(shortcuts_disabled >> shortcut & 1);
}
