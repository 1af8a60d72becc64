/* Stands in for Android's libc.so on top of glibc, which has every other import under the same name. */
#include <errno.h>
#include <stdlib.h>

int *__errno(void) { return &errno; }

/* It reads of its arguments what bionic's libc_init_dynamic.cpp does. */
void __libc_init(char **stack, void *ignored, int (*main)(int, char **, char **), void *const *structors) {
    int argc = (int)(long)stack[0];
    if (structors[2]) abort(); /* bionic would call this `fini_array` at exit */
    exit(main(argc, stack + 1, stack + 1 + argc + 1));
}
