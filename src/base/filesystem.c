#include "base/filesystem.h"

#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/vfs.h>

bool filesystem_is_shared(const char *path)
{
    /* NFS, SMB 1 and 2, Lustre, GPFS, Ceph and BeeGFS. */
    static const uint32_t shared[] = {0x6969, 0xff534d42, 0xfe534d42, 0x0bd00bd0, 0x47504653, 0x00c36400, 0x19830326};
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    struct statfs about;
    if (statfs(path, &about) < 0 && statfs(dirname(copy), &about) < 0)
        return false;
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
        if ((uint32_t)about.f_type == shared[i])
            return true;
    return false;
}
