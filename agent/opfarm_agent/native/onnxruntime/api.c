/* Finds and opens ONNX Runtime. */
#include "api.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifndef __ANDROID__
#include <glob.h>
#endif

#define LOADED "+"

typedef struct {
    any_function *const *(*table)(uint32_t version);
    text (*release)(void);
} api_base;

struct ort_library ort;

/* The loader's word on each file that was tried, since any may hold the cause. */
static char load_errors[8192];

void ort_check(text stage, status result) {
    if (result) runner_fail(stage, "%s", ORT(GetErrorMessage)(result));
}

static void *try_library(text path) {
    void *library = dlopen(path, RTLD_NOW);
    size_t used = strlen(load_errors);
    if (!library)
        snprintf(load_errors + used, sizeof load_errors - used, "%s%s", used ? "; " : "", dlerror());
    return library;
}

/* Tried in a child: loaded first, QNN's libraries crash ONNX Runtime and escape the load time. */
static void require_library(text path) {
    int ends[2];
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) runner_fail("library", "cannot try %s: %s", path, strerror(errno));
    if (child == 0) {
        text word = try_library(path) ? LOADED : load_errors;
        _exit(!runner_write_all(ends[1], word, strlen(word)));
    }
    close(ends[1]);
    char answer[sizeof load_errors] = "";
    size_t used = 0;
    ssize_t got;
    while ((got = read(ends[0], answer + used, sizeof answer - 1 - used)) > 0) used += (size_t)got;
    close(ends[0]);
    waitpid(child, NULL, 0);
    if (strcmp(answer, LOADED) != 0) {
        runner_fail("library", "cannot load %s: %s", path, used ? answer : "it crashed while loading");
    }
}

static void *try_python_packages(text name) {
    void *library = NULL;
#ifdef __ANDROID__
    (void)name; /* Android has no Python, and no glob before version 9. */
#else
    text home = getenv("HOME");
    text roots[][2] = {{home ? home : "", "/.local"}, {"/usr", "/local"}, {"/usr", ""}};
    for (size_t i = 0; i < LENGTH(roots) && !library; i++) {
        char pattern[PATH_MAX];
        glob_t found;
        snprintf(pattern, sizeof pattern, "%s%s/lib*/python3*/*-packages/onnxruntime/capi/%s*", roots[i][0],
                 roots[i][1], name);
        if (glob(pattern, 0, NULL, &found) != 0) continue;
        for (size_t k = 0; k < found.gl_pathc && !library; k++) library = try_library(found.gl_pathv[k]);
        globfree(&found);
    }
#endif
    return library;
}

static void *open_runtime(text path) {
    void *library = try_library(path);
    if (library || strchr(path, '/')) return library;
    /* Without a development package only the versioned name exists. */
    char versioned[PATH_MAX];
    snprintf(versioned, sizeof versioned, "%s.1", path);
    library = try_library(versioned);
    return library ? library : try_python_packages(path);
}

static void open_table(text path) {
    const api_base *(*get_base)(void) = (const api_base *(*)(void))dlsym(ort.library, "OrtGetApiBase");
    if (!get_base) runner_fail("library", "%s is not ONNX Runtime: it has no OrtGetApiBase", path);
    ort.release = get_base()->release();
    /* Release 1.N offers API N. Asking for more prints an error, which would mislead a reader of the log. */
    if (sscanf(ort.release, "1.%d", &ort.version) != 1) ort.version = PLACEMENT_API;
    for (; ort.version >= OLDEST_API; ort.version--) {
        ort.table = get_base()->table((uint32_t)ort.version);
        if (ort.table) return;
    }
    runner_fail("library", "ONNX Runtime %s is too old: the runner needs 1.%d or later", ort.release,
                OLDEST_API);
}

/* The default logger writes to logcat on Android, and cuts long messages there. */
static void log_message(void *state, int severity, text category, text id, text location, text message) {
    (void)state;
    (void)id;
    struct timespec now;
    struct tm local;
    char second[32] = "";
    clock_gettime(CLOCK_REALTIME, &now);
    if (localtime_r(&now.tv_sec, &local)) strftime(second, sizeof second, "%Y-%m-%d %H:%M:%S", &local);
    fprintf(stderr, "%s.%06ld [%c:%s, %s] %s\n", second, (long)now.tv_nsec / 1000, "VIWEF"[severity],
            category, location, message);
}

void ort_open(text path, int log_severity) {
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    int cursor = 0;
    for (char **required; (required = runner_next("--require", &cursor));) require_library(*required);
    ort.library = open_runtime(path);
    if (!ort.library) runner_fail("library", "cannot load %s: %s", path, load_errors);
    open_table(path);
    CALL("library", CreateEnvWithCustomLogger, log_message, NULL, log_severity, "opfarm", &ort.env);
    CALL("library", GetAllocatorWithDefaultOptions, &ort.allocator);
}
