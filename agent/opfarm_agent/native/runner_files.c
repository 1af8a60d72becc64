/* Input and output files. */
#include "runner_core.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Vector kernels want this alignment, and XNNPACK's read a little past the end. */
#define ALIGNMENT 64
#define SEQUENCE "sequence:"

static const struct {
    const char *name;
    size_t bytes;
} DTYPES[] = {
    {"bool", 1}, {"int8", 1}, {"uint8", 1},
    {"float8_e4m3fn", 1}, {"float8_e4m3fnuz", 1}, {"float8_e5m2", 1}, {"float8_e5m2fnuz", 1},
    {"int16", 2}, {"uint16", 2}, {"float16", 2}, {"bfloat16", 2},
    {"int32", 4}, {"uint32", 4}, {"float32", 4},
    {"int64", 8}, {"uint64", 8}, {"float64", 8}, {"complex64", 8},
    {"complex128", 16},
};

size_t runner_dtype_bytes(const char *dtype) {
    for (size_t i = 0; i < LENGTH(DTYPES); i++) {
        if (strcmp(DTYPES[i].name, dtype) == 0) return DTYPES[i].bytes;
    }
    return 0;
}

void *runner_read_file(const char *stage, const char *path, size_t *size_bytes) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0) {
        runner_fail(stage, "cannot read %s: %s", path, strerror(errno));
    }
    size_t size = (size_t)status.st_size;
    void *data;
    if ((uint64_t)status.st_size > PTRDIFF_MAX || posix_memalign(&data, ALIGNMENT, size + ALIGNMENT) != 0) {
        runner_fail(stage, "cannot read %s: %s", path, strerror(ENOMEM));
    }
    if (fread(data, 1, size, file) != size) {
        runner_fail(stage, "cannot read %s: %s", path, ferror(file) ? strerror(errno) : "it ends early");
    }
    fclose(file);
    memset((char *)data + size, 0, ALIGNMENT);
    *size_bytes = size;
    return data;
}

/* A write is cut short by a full disk, and the next one then says so. */
bool runner_write_all(int descriptor, const void *data, size_t size_bytes) {
    for (size_t done = 0; done < size_bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, size_bytes - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

void runner_write_file(const char *path, const void *data, size_t size_bytes) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0 || !runner_write_all(file, data, size_bytes) || close(file) != 0) {
        runner_fail("output", "cannot write %s: %s", path, strerror(errno));
    }
}

void runner_write_output(size_t index, const char *name, const char *dtype, const int64_t *shape, size_t rank,
                         const void *data, size_t size_bytes) {
    char file[48];
    snprintf(file, sizeof file, "output-%zu.bin", index);
    runner_write_file(file, data, size_bytes);
    runner_record_output(name, dtype, shape, rank, file);
}

/* A count that overflows becomes SIZE_MAX, which no file fits. */
static void parse_shape(runner_input *input, const char *dimensions) {
    size_t length = strlen(dimensions);
    int64_t *shape = runner_allocate(length + 1, sizeof *shape);
    char *copy = memcpy(runner_allocate(length + 1, 1), dimensions, length);
    input->shape = shape;
    input->count = 1;
    for (char *rest = length ? copy : NULL; rest;) {
        int64_t size = runner_number("--input", strsep(&rest, ","), INT64_MAX);
        shape[input->rank++] = size;
        bool overflows = size > 0 && input->count > SIZE_MAX / (uint64_t)size;
        input->count = overflows ? SIZE_MAX : input->count * (size_t)size;
    }
    free(copy);
}

static bool holds_its_strings(const runner_input *input) {
    const char *text = input->data;
    size_t ends = 0;
    for (size_t i = 0; i < input->size_bytes; i++) ends += text[i] == 0;
    return ends == input->count && (input->size_bytes == 0 || text[input->size_bytes - 1] == 0);
}

static bool is_packed(const char *dtype) {
    return strcmp(dtype, "int4") == 0 || strcmp(dtype, "uint4") == 0 || strcmp(dtype, "float4_e2m1fn") == 0;
}

static bool fits(const runner_input *input, size_t width) {
    size_t size = input->size_bytes;
    if (is_packed(input->dtype)) return size == input->count / 2 + input->count % 2;
    return width ? size % width == 0 && size / width == input->count : holds_its_strings(input);
}

void runner_read_input(runner_input *input, char **words) {
    const char *dimensions = words[2], *path = words[3];
    input->name = words[0];
    input->dtype = words[1];
    parse_shape(input, dimensions);
    bool sequence = strncmp(input->dtype, SEQUENCE, strlen(SEQUENCE)) == 0;
    const char *element = input->dtype + (sequence ? strlen(SEQUENCE) : 0);
    size_t width = runner_dtype_bytes(element);
    if (sequence && (input->rank == 0 || input->shape[0] == 0)) {
        runner_fail("input", "input %s is a sequence of no tensors", input->name);
    }
    if (width == 0 && strcmp(element, "string") != 0 && !is_packed(input->dtype)) {
        runner_fail("input", "input %s has the unknown dtype %s", input->name, input->dtype);
    }
    input->data = runner_read_file("input", path, &input->size_bytes);
    if (!fits(input, width)) {
        runner_fail("input", "%s (%zu bytes) does not fit input %s, %s [%s]", path, input->size_bytes,
                    input->name, input->dtype, dimensions);
    }
}
