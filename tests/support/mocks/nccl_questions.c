/* Passes for NCCL, and asks the C library what NCCL does to learn where a rank is. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Prints the variable, the device of /dev/shm and the namespace of process ids. */
int ncclCommInitRank(const char *variable)
{
    const char *value = getenv(variable);
    struct stat memory;
    char namespace[64] = "";
    if (stat("/dev/shm", &memory) < 0 || readlink("/proc/self/ns/pid", namespace, sizeof namespace - 1) < 0)
        return 1;
    printf("answers %s %lu %s\n", value ? value : "unset", memory.st_dev, namespace);
    return fflush(stdout);
}
