/* All that a runner may take from Android: LIBRARY(result, name, (parameters)), or LIBC_DATA(type, name).
 *
 * bionic.h makes a declaration of each line, and stub.c a symbol to link against, so a runner that uses anything
 * else does not build. To add a function, add its line here and run tests/toolchains/check_bionic.py.
 */

/* Starting and ending */
LIBC(_Noreturn void, __libc_init, (void *, void (*)(void), int (*)(int, char **, char **), const void *))
LIBC(_Noreturn void, _exit, (int))
LIBC(_Noreturn void, _Exit, (int))
LIBC(_Noreturn void, exit, (int))
LIBC(_Noreturn void, abort, (void))
LIBC(int *, __errno, (void))

/* Memory */
LIBC(void *, malloc, (size_t))
LIBC(void *, calloc, (size_t, size_t))
LIBC(void *, realloc, (void *, size_t))
LIBC(int, posix_memalign, (void **, size_t, size_t))
LIBC(void, free, (void *))
LIBC(void *, memchr, (const void *, int, size_t))
LIBC(int, memcmp, (const void *, const void *, size_t))
LIBC(void *, memcpy, (void *, const void *, size_t))
LIBC(void *, memmove, (void *, const void *, size_t))
LIBC(void *, memset, (void *, int, size_t))
LIBC(void, qsort, (void *, size_t, size_t, int (*)(const void *, const void *)))

/* Text */
LIBC(int, strcasecmp, (const char *, const char *))
LIBC(char *, strchr, (const char *, int))
LIBC(int, strcmp, (const char *, const char *))
LIBC(char *, strcpy, (char *, const char *))
LIBC(size_t, strcspn, (const char *, const char *))
LIBC(char *, strdup, (const char *))
LIBC(char *, strerror, (int))
LIBC(size_t, strlen, (const char *))
LIBC(int, strncmp, (const char *, const char *, size_t))
LIBC(char *, strrchr, (const char *, int))
LIBC(char *, strsep, (char **, const char *))
LIBC(size_t, strspn, (const char *, const char *))
LIBC(char *, strstr, (const char *, const char *))
LIBC(double, strtod, (const char *, char **))
LIBC(long, strtol, (const char *, char **, int))
LIBC(long long, strtoll, (const char *, char **, int))
LIBC(unsigned long, strtoul, (const char *, char **, int))
LIBC(unsigned long long, strtoull, (const char *, char **, int))
LIBC(int, snprintf, (char *, size_t, const char *, ...))
LIBC(int, sprintf, (char *, const char *, ...))
LIBC(int, sscanf, (const char *, const char *, ...))
LIBC(int, vsnprintf, (char *, size_t, const char *, va_list))

/* Streams */
LIBC_DATA(FILE *, stderr)
LIBC_DATA(FILE *, stdout)
LIBC(int, fclose, (FILE *))
LIBC(int, ferror, (FILE *))
LIBC(int, fflush, (FILE *))
LIBC(char *, fgets, (char *, int, FILE *))
LIBC(int, fileno, (FILE *))
LIBC(FILE *, fopen, (const char *, const char *))
LIBC(int, fprintf, (FILE *, const char *, ...))
LIBC(int, fputc, (int, FILE *))
LIBC(int, fputs, (const char *, FILE *))
LIBC(size_t, fread, (void *, size_t, size_t, FILE *))
LIBC(size_t, fwrite, (const void *, size_t, size_t, FILE *))

/* Files and pipes */
LIBC(int, access, (const char *, int))
LIBC(int, close, (int))
LIBC(int, closedir, (DIR *))
LIBC(int, dup, (int))
LIBC(int, dup2, (int, int))
LIBC(int, fstat, (int, struct stat *))
LIBC(char *, getcwd, (char *, size_t))
LIBC(off_t, lseek, (int, off_t, int))
LIBC(int, mkfifo, (const char *, mode_t))
LIBC(int, open, (const char *, int, ...))
LIBC(DIR *, opendir, (const char *))
LIBC(int, pipe, (int *))
LIBC(int, pipe2, (int *, int))
LIBC(int, poll, (struct pollfd *, nfds_t, int))
LIBC(ssize_t, read, (int, void *, size_t))
LIBC(struct dirent *, readdir, (DIR *))
LIBC(int, rename, (const char *, const char *))
LIBC(int, unlink, (const char *))
LIBC(ssize_t, write, (int, const void *, size_t))

/* Processes and cores */
LIBC(pid_t, fork, (void))
LIBC(char *, getenv, (const char *))
LIBC(pid_t, getpid, (void))
LIBC(pid_t, gettid, (void))
LIBC(int, sched_getaffinity, (pid_t, size_t, cpu_set_t *))
LIBC(int, sched_getcpu, (void))
LIBC(int, sched_setaffinity, (pid_t, size_t, const cpu_set_t *))
LIBC(int, sched_yield, (void))
LIBC(int, setenv, (const char *, const char *, int))
LIBC(int, setpgid, (pid_t, pid_t))
LIBC(pid_t, waitpid, (pid_t, int *, int))

/* Time */
LIBC(int, clock_gettime, (clockid_t, struct timespec *))
LIBC(struct tm *, localtime_r, (const time_t *, struct tm *))
LIBC(int, nanosleep, (const struct timespec *, struct timespec *))
LIBC(size_t, strftime, (char *, size_t, const char *, const struct tm *))

/* Libraries */
LIBDL(char *, dlerror, (void))
LIBDL(void *, dlopen, (const char *, int))
LIBDL(void *, dlsym, (void *, const char *))

#undef LIBC
#undef LIBC_DATA
#undef LIBDL
