/* As much of Android's C library as the runners use, for 64-bit ARM from API 24 on. It replaces the NDK's headers.
 *
 * A wrong number here would show only on a phone, so run tests/toolchains/check_bionic.py after any change.
 */
#ifndef OPFARM_BIONIC_H
#define OPFARM_BIONIC_H

#if !defined(__ANDROID__) || !defined(__aarch64__)
#error "These declarations hold only for Android on 64-bit ARM."
#endif

/* The compiler brings these. */
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

typedef int clockid_t;
typedef unsigned int mode_t;
typedef unsigned int nfds_t;
typedef long off_t;
typedef int pid_t;
typedef long ssize_t;
typedef long time_t;

typedef struct opaque_folder DIR;
typedef struct opaque_stream FILE;

struct timespec {
    time_t tv_sec;
    long tv_nsec;
};

struct tm {
    int tm_sec, tm_min, tm_hour, tm_mday, tm_mon, tm_year, tm_wday, tm_yday, tm_isdst;
    long tm_gmtoff;
    const char *tm_zone;
};

struct stat {
    unsigned char _before[48];
    off_t st_size;
    unsigned char _after[72];
};

struct dirent {
    unsigned char _before[19];
    char d_name[256];
} __attribute__((aligned(8)));

struct pollfd {
    int fd;
    short events, revents;
};

#define CPU_SETSIZE 1024

/* The kernel's mask: core N is bit N % 64 of word N / 64. */
typedef struct {
    unsigned long _words[CPU_SETSIZE / 64];
} cpu_set_t;

#define CLOCK_REALTIME 0
#define CLOCK_MONOTONIC 1

#define EPERM 1
#define ENOENT 2
#define ESRCH 3
#define EINTR 4
#define EAGAIN 11
#define ENOMEM 12
#define EEXIST 17
#define EINVAL 22
#define EPIPE 32
#define ERANGE 34
#define ENOSYS 38

#define O_RDONLY 0
#define O_WRONLY 1
#define O_RDWR 2
#define O_CREAT 0x40
#define O_TRUNC 0x200
#define O_APPEND 0x400
#define O_NONBLOCK 0x800
#define O_CLOEXEC 0x80000

#define POLLIN 1
#define POLLOUT 4
#define POLLERR 8
#define POLLHUP 16

#define RTLD_NOW 2
#define RTLD_GLOBAL 0x100

#define EOF (-1)
#define F_OK 0
#define PATH_MAX 4096
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
#define STDOUT_FILENO 1
#define STDERR_FILENO 2

#define PRId64 "ld"
#define PRIu64 "lu"

#define LIBC(result, name, parameters) result name parameters;
#define LIBC_DATA(type, name) extern type name;
#define LIBDL LIBC
#include "imports.h"

#define errno (*__errno())

static inline void CPU_ZERO(cpu_set_t *set) { *set = (cpu_set_t){{0}}; }

static inline int CPU_ISSET(size_t cpu, const cpu_set_t *set) {
    return cpu < CPU_SETSIZE && (set->_words[cpu / 64] >> cpu % 64 & 1);
}

static inline void CPU_SET(size_t cpu, cpu_set_t *set) {
    if (cpu < CPU_SETSIZE) set->_words[cpu / 64] |= 1UL << cpu % 64;
}

static inline void CPU_CLR(size_t cpu, cpu_set_t *set) {
    if (cpu < CPU_SETSIZE) set->_words[cpu / 64] &= ~(1UL << cpu % 64);
}

static inline int CPU_COUNT(const cpu_set_t *set) {
    int count = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) count += CPU_ISSET(cpu, set);
    return count;
}

#endif
