/* The CPUs that this process may use, and those that it did use. */
#include "runner_core.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sched.h>
#endif

#define WORD_BITS (8 * sizeof(unsigned long))
#define PATIENCE_NS 2000000000
#define SPIN_NS 10000000

/* The kernel's own layout. A cpu_set_t holds only 32 CPUs on 32-bit Android. */
static unsigned long wanted[RUNNER_MOST_CPUS / WORD_BITS];
static bool pinned;
static bool seen[RUNNER_MOST_CPUS];

/* Both fail with errno set. */
static int set_affinity(void) {
#ifdef __linux__
    return sched_setaffinity(0, sizeof wanted, (const cpu_set_t *)wanted);
#else
    errno = ENOSYS;
    return -1;
#endif
}

int runner_cpu(void) {
#ifdef __linux__
    return sched_getcpu();
#else
    errno = ENOSYS;
    return -1;
#endif
}

/* Qualcomm's core_ctl pauses an idle core, and the kernel then refuses it with EINVAL. One thread that fills
 * a slower core brings it back, so the wait is a spin. Returns 0 or an errno. */
static int pin_under_load(void) {
    int64_t deadline_ns = runner_now_ns() + PATIENCE_NS;
    while (set_affinity() != 0) {
        int error = errno;
        int64_t now_ns = runner_now_ns();
        if (error != EINVAL || now_ns >= deadline_ns) return error;
        while (runner_now_ns() < now_ns + SPIN_NS) continue;
    }
    return 0;
}

/* A variable and not a flag, because a runner that was built before it would refuse the flag. */
void runner_pin(void) {
    const char *list = getenv("OPFARM_CPUS");
    if (!list || !*list) return;
    char *copy = memcpy(runner_allocate(strlen(list) + 1, 1), list, strlen(list));
    for (char *rest = copy; rest;) {
        size_t cpu = (size_t)runner_number("OPFARM_CPUS", strsep(&rest, ","), RUNNER_MOST_CPUS - 1);
        wanted[cpu / WORD_BITS] |= 1UL << cpu % WORD_BITS;
    }
    free(copy);
    int error = pin_under_load();
    if (error) runner_fail(error == EINVAL ? "cpus" : "pin", "%s", strerror(error));
    pinned = true;
    runner_record_pinned();
}

/* A core that is paused while the model loads sends its threads elsewhere for good. If it cannot be had
 * again, the samples show where they ran. */
void runner_pin_again(void) {
    if (pinned) pin_under_load();
}

void runner_move_to(int cpu) {
#ifdef __linux__
    unsigned long allowed[LENGTH(wanted)] = {0}, only[LENGTH(wanted)] = {0};
    if (cpu < 0 || cpu >= RUNNER_MOST_CPUS || cpu == runner_cpu()) return;
    if (sched_getaffinity(0, sizeof allowed, (cpu_set_t *)allowed) != 0) return;
    size_t word = (size_t)cpu / WORD_BITS;
    only[word] = allowed[word] & 1UL << (size_t)cpu % WORD_BITS;
    if (only[word] && sched_setaffinity(0, sizeof only, (const cpu_set_t *)only) == 0) {
        sched_setaffinity(0, sizeof allowed, (const cpu_set_t *)(pinned ? wanted : allowed));
    }
#else
    (void)cpu;
#endif
}

void runner_note_cpu(void) {
    int cpu = runner_cpu();
    if (cpu >= 0 && cpu < RUNNER_MOST_CPUS) seen[cpu] = true;
}

size_t runner_take_cpus(int64_t *cpus) {
    size_t count = 0;
    for (int cpu = 0; cpu < RUNNER_MOST_CPUS; cpu++) {
        if (seen[cpu]) cpus[count++] = cpu;
        seen[cpu] = false;
    }
    return count;
}
