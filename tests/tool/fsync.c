/* Preloaded into the tool, this watches the fsyncs of files whose names end in ".dat". Each appends
   a byte to the file "fsyncs" in the working directory. It then waits while the file "hold" exists
   there, and returns EIO once if the file "fail" does. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int watched(long call, int fd) {
    char link[32], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, path, sizeof path);
    if (len > 4 && memcmp(path + len - 4, ".dat", 4) == 0) {
        int fsyncs = open("fsyncs", O_WRONLY | O_APPEND);
        (void)!write(fsyncs, ".", 1);
        close(fsyncs);
        while (access("hold", F_OK) == 0) {
            usleep(1000);
        }
        if (unlink("fail") == 0) {
            errno = EIO;
            return -1;
        }
    }
    return syscall(call, fd);
}

int fsync(int fd) { return watched(SYS_fsync, fd); }
int fdatasync(int fd) { return watched(SYS_fdatasync, fd); }
