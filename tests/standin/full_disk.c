/* Preloaded: while the file $FULL_FLAG exists, writing below $FULL_FOLDER fails with ENOSPC. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int fd, const void *data, size_t size) {
    const char *flag = getenv("FULL_FLAG"), *folder = getenv("FULL_FOLDER");
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (flag && folder && !access(flag, F_OK) && readlink(link, path, sizeof path - 1) > 0 &&
        !strncmp(path, folder, strlen(folder))) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_write, fd, data, size);
}
