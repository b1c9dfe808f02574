/* Preloaded, it makes every file system act like NFS in two ways: statfs says so, and, as flock(2) describes, a flock
 * on a plain file becomes a lock on all its bytes. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

int flock(int fd, int operation)
{
    struct stat about;
    if (fstat(fd, &about) < 0 || S_ISDIR(about.st_mode))
        return 0;
    struct flock whole = {.l_type = operation & LOCK_EX ? F_WRLCK : operation & LOCK_SH ? F_RDLCK : F_UNLCK};
    return fcntl(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &whole);
}

int statfs(const char *path, struct statfs *out)
{
    int status = ((__typeof__(&statfs))dlsym(RTLD_NEXT, "statfs"))(path, out);
    out->f_type = NFS_SUPER_MAGIC;
    return status;
}
