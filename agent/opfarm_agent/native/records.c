/* Records: each is built in memory, then appended with one write. */
#include "runner_core.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROTOCOL_VERSION 1
#define SPOOL "records.jsonl"

static char *line;
static size_t line_length, line_capacity;
static int64_t sequence;

__attribute__((noreturn)) static void leave_with_failure(void) {
    fflush(NULL);
    _exit(1);
}

__attribute__((noreturn)) static void cannot_record(void) {
    fprintf(stderr, "opfarm: cannot write " SPOOL ": %s\n", strerror(errno));
    leave_with_failure();
}

static void put_char(char c) {
    if (line_length == line_capacity) {
        line_capacity = 2 * line_capacity + 4096;
        line = realloc(line, line_capacity);
        if (!line) cannot_record();
    }
    line[line_length++] = c;
}

static void put(const char *text) {
    while (*text) put_char(*text++);
}

static void put_number(int64_t number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, number);
    put(digits);
}

/* Bytes above ASCII pass through, UTF-8 or not: the host decodes them. */
static void put_string(const char *text) {
    put_char('"');
    for (; text && *text; text++) {
        unsigned char c = (unsigned char)*text;
        if (c < ' ' || c == '"' || c == '\\') {
            char escape[8];
            snprintf(escape, sizeof escape, "\\u%04x", c);
            put(escape);
        } else {
            put_char(*text);
        }
    }
    put_char('"');
}

static void separate(void) {
    char last = line[line_length - 1];
    if (last != '{' && last != '[') put_char(',');
}

static void key(const char *name) {
    separate();
    put_string(name);
    put_char(':');
}

static void string_field(const char *name, const char *text) {
    key(name);
    put_string(text);
}

static void number_field(const char *name, int64_t number) {
    key(name);
    put_number(number);
}

static void numbers_field(const char *name, const int64_t *numbers, size_t count) {
    key(name);
    put_char('[');
    for (size_t i = 0; i < count; i++) {
        separate();
        put_number(numbers[i]);
    }
    put_char(']');
}

static void begin(const char *kind) {
    line_length = 0;
    put_char('{');
    string_field("source", "runner");
    number_field("seq", sequence++);
    string_field("kind", kind);
}

static void end(void) {
    put("}\n");
    int spool = open(SPOOL, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (spool < 0 || !runner_write_all(spool, line, line_length) || close(spool) != 0) cannot_record();
}

static void record_time(const char *kind, int64_t time_ns) {
    begin(kind);
    number_field("time_ns", time_ns);
    end();
}

void runner_record_hello(const char *program) {
    begin("hello");
    number_field("protocol", PROTOCOL_VERSION);
    string_field("program", program);
    end();
}

void runner_record_pinned(void) {
    begin("pinned");
    end();
}

void runner_record_runtime(const char *version, const runner_component *components, size_t count) {
    begin("runtime");
    if (version) string_field("version", version);
    key("components");
    put_char('{');
    for (size_t i = 0; i < count; i++) string_field(components[i].name, components[i].version);
    put_char('}');
    end();
}

void runner_record_loaded(int64_t time_ns) { record_time("loaded", time_ns); }

void runner_record_first_inference(int64_t time_ns) { record_time("first_inference", time_ns); }

void runner_record_partition(const char *native_backend, const runner_node *nodes, size_t count) {
    begin("partition");
    string_field("native_backend", native_backend);
    key("nodes");
    put_char('[');
    for (size_t i = 0; i < count; i++) {
        separate();
        put_char('{');
        string_field("name", nodes[i].name);
        string_field("type", nodes[i].type);
        put_char('}');
    }
    put_char(']');
    end();
}

void runner_record_samples(const char *phase, int64_t turn, const int64_t *times_ns, size_t count) {
    static int64_t cpus[RUNNER_MOST_CPUS];
    begin("samples");
    string_field("phase", phase);
    if (turn) number_field("turn", turn);
    numbers_field("times_ns", times_ns, count);
    numbers_field("cpus", cpus, runner_take_cpus(cpus));
    end();
}

void runner_record_output(const char *name, const char *dtype, const int64_t *shape, size_t rank,
                          const char *file) {
    begin("output");
    string_field("name", name);
    string_field("dtype", dtype);
    numbers_field("shape", shape, rank);
    string_field("file", file);
    end();
}

static void measured_field(const char *name, int64_t number) {
    key(name);
    if (number > 0) {
        put_number(number);
    } else {
        put("null");
    }
}

void runner_record_generation(const char *phase, int64_t prefill_ns, int64_t decode_ns, const int64_t *tokens,
                              size_t count, int64_t cache_bytes) {
    begin("generation");
    string_field("phase", phase);
    number_field("prefill_ns", prefill_ns);
    number_field("decode_ns", decode_ns);
    numbers_field("tokens", tokens, count);
    measured_field("cache_bytes", cache_bytes);
    end();
}

void runner_record_memory(int64_t peak_memory_bytes, int64_t peak_dma_bytes) {
    begin("memory");
    measured_field("peak_memory_bytes", peak_memory_bytes);
    measured_field("peak_dma_bytes", peak_dma_bytes);
    end();
}

void runner_record_done(void) {
    fflush(NULL);
    begin("done");
    end();
}

void runner_fail(const char *stage, const char *format, ...) {
    static char message[1 << 16]; /* Not allocated, since the failure may be a lack of memory. */
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fflush(NULL);
    fprintf(stderr, "opfarm: %s: %s\n", stage, message);
    begin("error");
    string_field("stage", stage);
    string_field("message", message);
    end();
    leave_with_failure();
}
