#include "base/os/pid_namespace.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t pid_namespace_id(void)
{
    struct stat namespace;
    int fd =
        stat("/proc/self/ns/pid", &namespace) == 0 ? open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    unsigned char boot[64];
    ssize_t size = read(fd, boot, sizeof boot);
    close(fd);
    /* FNV-1a over the boot's random id, and then the namespace's inode number, which is unique within one boot. */
    uint64_t hash = 0xcbf29ce484222325;
    for (ssize_t i = 0; i < size; i++)
        hash = (hash ^ boot[i]) * 0x100000001b3;
    return size > 0 ? hash ^ namespace.st_ino : 0;
}
