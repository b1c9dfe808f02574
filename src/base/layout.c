#include "base/layout.h"

#include "base/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void layout_path(const char *part, char path[PATH_MAX])
{
    /* After an upgrade the kernel appends " (deleted)" to this path. That is harmless, since only the folders above the
     * program's own are kept. */
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    for (int level = 0; level < 2 && strrchr(path, '/'); level++)
        *strrchr(path, '/') = '\0';
    size_t used = strlen(path);
    snprintf(path + used, PATH_MAX - used, "/%s", part);
}

int layout_find(const char *part, char path[PATH_MAX])
{
    layout_path(part, path);
    if (access(path, R_OK) == 0)
        return 0;
    log_error("cannot use \"%s\": %m. Build or install Yonder again.", path);
    return -ENOENT;
}
