/* The program's entry, in place of the NDK's crtbegin_dynamic.o. */

/* Android's linker has run the constructors by now. __libc_init calls main, then exit. */
    .text
    .balign 4
    .global _start
    .type _start, %function
_start:
    mov x0, sp /* argc, argv and the environment, as the kernel left them */
    mov x1, xzr /* ignored */
    adrp x2, main
    add x2, x2, :lo12:main
    adrp x3, no_destructors
    add x3, x3, :lo12:no_destructors
    mov x29, xzr /* a backtrace ends here */
    mov x30, xzr
    b __libc_init
    .size _start, . - _start

/* bionic's structors_array_t: three pointers, and in later releases three counts. Only `fini_array` is read. */
    .section .rodata
    .balign 8
no_destructors:
    .zero 6 * 8

/* Tells debuggers, and opfarm's own check of a bundle, that the program is Android's. */
    .section .note.android.ident, "a", %note
    .balign 4
    .long 8 /* the size of the name */
    .long 4 /* the size of the API level */
    .long 1 /* NT_ANDROID_TYPE_IDENT */
    .asciz "Android"
    .long __ANDROID_API__
