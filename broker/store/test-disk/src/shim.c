/* Preloaded into a program under test; lib.rs says what it does and reads what it writes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void control_path(char *path, const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("TEST_DISK_CONTROL"), name);
}

static void undo_path(char *path, const struct stat *file) {
    snprintf(path, PATH_MAX, "%s/undo-%ju", getenv("TEST_DISK_CONTROL"), (uintmax_t)file->st_ino);
}

static int is_set(const char *name) {
    char path[PATH_MAX];
    control_path(path, name);
    return access(path, F_OK) == 0;
}

/* SQLite rebuilds its -shm file after a crash, and writes it through memory. */
static int is_watched(int fd, struct stat *file) {
    char link[64], path[PATH_MAX] = {0};
    const char *folder = getenv("TEST_DISK_FOLDER");
    if (fstat(fd, file) != 0 || !S_ISREG(file->st_mode)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 &&
           strncmp(path, folder, strlen(folder)) == 0 && !strstr(path, "-shm");
}

/* Notes the file's size and the bytes about to be replaced. Answers whether the change may go on. */
static int remember(int fd, off_t offset, size_t count) {
    struct stat file;
    char path[PATH_MAX];
    if (!is_watched(fd, &file)) return 1;
    if (offset < 0) offset = lseek(fd, 0, SEEK_CUR);
    if (count == SIZE_MAX) count = offset < file.st_size ? file.st_size - offset : 0;
    if ((offset + (off_t)count > file.st_size && is_set("full")) || is_set("spent")) {
        errno = ENOSPC;
        return 0;
    }
    uint64_t *record = malloc(3 * sizeof *record + count);
    if (!record) abort();
    ssize_t kept = pread(fd, record + 3, count, offset);
    record[0] = file.st_size;
    record[1] = offset;
    record[2] = kept > 0 ? kept : 0;
    undo_path(path, &file);
    int undo = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (syscall(SYS_write, undo, record, 3 * sizeof *record + record[2]) < 0) abort();
    close(undo);
    free(record);
    return 1;
}

static void forget(const struct stat *file) {
    char path[PATH_MAX];
    undo_path(path, file);
    unlinkat(AT_FDCWD, path, 0);
}

static int sync_file(long call, int fd) {
    struct stat file;
    char path[PATH_MAX];
    if (!is_watched(fd, &file)) return syscall(call, fd);
    control_path(path, "waiting");
    while (is_set("hold")) {
        close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        usleep(5000);
    }
    if (is_set("fail")) {
        errno = EIO;
        return -1;
    }
    int result = syscall(call, fd);
    if (result == 0) forget(&file);
    return result;
}

int fsync(int fd) { return sync_file(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_file(SYS_fdatasync, fd); }

ssize_t write(int fd, const void *bytes, size_t count) {
    return remember(fd, -1, count) ? syscall(SYS_write, fd, bytes, count) : -1;
}

ssize_t writev(int fd, const struct iovec *parts, int number) {
    size_t count = 0;
    for (int part = 0; part < number; part++) count += parts[part].iov_len;
    return remember(fd, -1, count) ? syscall(SYS_writev, fd, parts, number) : -1;
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset) {
    return remember(fd, offset, count) ? syscall(SYS_pwrite64, fd, bytes, count, offset) : -1;
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    return pwrite(fd, bytes, count, offset);
}

int ftruncate(int fd, off_t length) {
    return remember(fd, length, SIZE_MAX) ? syscall(SYS_ftruncate, fd, length) : -1;
}

int ftruncate64(int fd, off64_t length) { return ftruncate(fd, length); }

/* The next file may get this one's inode. */
int unlink(const char *path) {
    struct stat file;
    if (stat(path, &file) == 0) forget(&file);
    return unlinkat(AT_FDCWD, path, 0);
}
