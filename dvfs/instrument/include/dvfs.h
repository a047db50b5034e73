/* Regions for dvfs, in C and C++. Without dvfs, each call is a test and a return.
 *
 *     dvfs_begin("density");  ...  dvfs_end();
 *
 *     dvfs_lap(NULL);  density();  dvfs_lap("density");  forces();  dvfs_lap("forces");
 *
 * There is nothing to link, and this file may be copied into your project.
 */
#ifndef DVFS_H
#define DVFS_H

#include <stddef.h>

#if defined(__linux__) && !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* Before glibc 2.34 these are in libdl, which GPU runtimes bring with them. Weak references let a
 * program link without it. */
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34 && !defined(__NVCC__) && !defined(__PGI)
static void *dvfs_dlopen_(const char *, int) __attribute__((weakref("dlopen")));
static void *dvfs_dlsym_(void *, const char *) __attribute__((weakref("dlsym")));
#define DVFS_CAN_LOAD_ (dvfs_dlopen_ && dvfs_dlsym_)
#else
#define dvfs_dlopen_ dlopen
#define dvfs_dlsym_ dlsym
#define DVFS_CAN_LOAD_ 1
#endif

typedef void (*dvfs_mark_)(int call, const char *name);

static __inline__ void dvfs_ignore_(int call, const char *name) { (void)call, (void)name; }

static __inline__ dvfs_mark_ dvfs_load_(void) {
    int errno_before = errno;
    const char *path = getenv("DVFS_LIBRARY");
    dvfs_mark_ mark = dvfs_ignore_;
    if (path && getenv("DVFS_SESSION") && !getauxval(AT_SECURE)) {
        void *library = *path && DVFS_CAN_LOAD_ ? dvfs_dlopen_(path, RTLD_NOW) : NULL;
        void *found = library ? dvfs_dlsym_(library, "dvfs_mark_1") : NULL;
        if (found) memcpy(&mark, &found, sizeof mark);
        else fprintf(stderr, "dvfs: The marks of dvfs.h are not recorded. %s\n",
                     !*path ? "dvfs needs a C compiler on PATH, once." :
                     DVFS_CAN_LOAD_ ? "$DVFS_LIBRARY cannot be loaded." : "Link with -ldl.");
    }
    errno = errno_before;
    return mark;
}

static __inline__ void dvfs_call_(int call, const char *name) {
    static dvfs_mark_ loaded;
    dvfs_mark_ mark = __atomic_load_n(&loaded, __ATOMIC_ACQUIRE);
    if (!mark) __atomic_store_n(&loaded, mark = dvfs_load_(), __ATOMIC_RELEASE);
    if (mark != dvfs_ignore_) mark(call, name);
}
#else
static inline void dvfs_call_(int call, const char *name) { (void)call, (void)name; }
#endif

#ifdef __GNUC__
#define DVFS_INLINE_ static __inline__
#else
#define DVFS_INLINE_ static inline
#endif

/* Begin a region in this thread. Regions nest, and the name is copied. */
DVFS_INLINE_ void dvfs_begin(const char *name) { dvfs_call_(0, name); }

/* End the innermost one. */
DVFS_INLINE_ void dvfs_end(void) { dvfs_call_(1, NULL); }

/* Name the interval since the last lap, or since dvfs_begin. NULL only restarts the timer. */
DVFS_INLINE_ void dvfs_lap(const char *name) { dvfs_call_(2, name); }

#endif
