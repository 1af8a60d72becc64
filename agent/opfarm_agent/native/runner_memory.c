/* What this process holds, as the kernel tells it. */
#include "runner_core.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __APPLE__
#include <mach/mach.h>
#endif

#define ABSENT (-1)

void *runner_allocate(size_t count, size_t size_bytes) {
    void *memory = calloc(count ? count : 1, size_bytes ? size_bytes : 1);
    if (!memory) runner_fail("run", "out of memory");
    return memory;
}

/* The number on the line that starts with `label`; 0 if that line has none. */
static int64_t field(const char *path, const char *label) {
    FILE *file = fopen(path, "r");
    if (!file) return ABSENT;
    int64_t number = ABSENT;
    char line[256];
    while (number == ABSENT && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) == 0) number = strtoll(line + strlen(label), NULL, 10);
    }
    fclose(file);
    return number;
}

/* Not getrusage: ru_maxrss survives exec, so it may be the parent's. */
int64_t runner_peak_memory_bytes(void) {
#ifdef __APPLE__
    mach_task_basic_info_data_t task;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    if (task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count) != KERN_SUCCESS) return 0;
    return (int64_t)task.resident_size_max;
#else
    static int64_t peak_kb;
    const char *status = "/proc/self/status";
    /* VmHWM leaves out what a phone has compressed into zram. */
    int64_t swapped_kb = field(status, "VmSwap:");
    int64_t held_kb[] = {field(status, "VmHWM:"), swapped_kb > 0 ? field(status, "VmRSS:") + swapped_kb : 0};
    for (size_t i = 0; i < LENGTH(held_kb); i++) {
        if (held_kb[i] > peak_kb) peak_kb = held_kb[i];
    }
    return peak_kb * 1024;
#endif
}

/* Each open dma-buf counts once, however many descriptors it has. */
int64_t runner_dma_bytes(void) {
    DIR *folder = opendir("/proc/self/fdinfo");
    if (!folder) return 0;
    int64_t total = 0, *inodes = NULL;
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char path[32 + sizeof entry->d_name];
        snprintf(path, sizeof path, "/proc/self/fdinfo/%s", entry->d_name);
        if (field(path, "exp_name:") == ABSENT) continue;
        int64_t size = field(path, "size:"), inode = field(path, "ino:");
        bool seen = false;
        for (size_t i = 0; i < count; i++) seen = seen || (inode != ABSENT && inodes[i] == inode);
        if (seen || size == ABSENT) continue;
        inodes = realloc(inodes, (count + 1) * sizeof *inodes);
        if (!inodes) runner_fail("run", "out of memory");
        inodes[count++] = inode;
        total += size;
    }
    free(inodes);
    closedir(folder);
    return total;
}
