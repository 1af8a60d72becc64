/* libc.so, or with -DFOR_LIBDL libdl.so, as names for the linker to find. Neither goes to the phone. */
#ifdef FOR_LIBDL
#define LIBC(result, name, parameters)
#define LIBC_DATA(type, name)
#define LIBDL(result, name, parameters) void name(void) {}
#else
#define LIBC(result, name, parameters) void name(void) {}
#define LIBC_DATA(type, name) void *name = 0;
#define LIBDL(result, name, parameters)
#endif
#include "imports.h"
