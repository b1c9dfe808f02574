/* Where Yonder's parts are. They lie around the running program, in the build folder as when installed. */
#pragma once

#include <limits.h>

#define LAYOUT_CLIENT_FOLDER "lib/yonder/client"
#define LAYOUT_CPU_DRIVER "lib/yonder/libyonder-cpu.so"

/* Gives the full path of a part such as "lib/yonder/yonder-worker", whether it exists or not. */
void layout_path(const char *part, char path[PATH_MAX]);

/* The same, but logs and returns -ENOENT if the part is missing. */
int layout_find(const char *part, char path[PATH_MAX]);
