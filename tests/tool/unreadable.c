/* Preloaded into the tool, this makes the third 4 KiB block of each segment return EIO while the
   file "failures" exists in the working directory. Each failed read appends a byte to it. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BAD_START = 8192, BAD_END = 12288 };

static int is_segment(int fd) {
    char link[32], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, path, sizeof path);
    return len > 4 && memcmp(path + len - 4, ".dat", 4) == 0;
}

ssize_t pread64(int fd, void *buffer, size_t len, off64_t offset) {
    if (offset < BAD_END && offset + (off64_t)len > BAD_START && is_segment(fd)) {
        int failures = open("failures", O_WRONLY | O_APPEND);
        if (failures >= 0) {
            (void)!write(failures, ".", 1);
            close(failures);
            errno = EIO;
            return -1;
        }
    }
    return syscall(SYS_pread64, fd, buffer, len, offset);
}
