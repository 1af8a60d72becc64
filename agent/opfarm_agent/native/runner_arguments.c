/* The command line. Each flag takes a fixed number of words, so a value may look like a flag. */
#include "runner_core.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const runner_flag COMMON_FLAGS[] = {
    {"--model", 1},      {"--input", 4},          {"--threads", 1},   {"--warmup", 1},  {"--warmup-ms", 1},
    {"--iterations", 1}, {"--min-iterations", 1}, {"--budget-ms", 1}, {"--outputs", 0}, {"--profile", 0},
    {"--generate", 3},   {NULL, 0},
};

static char **words;
static int word_count;
static const runner_flag *own_flags;

static int value_count(const char *name) {
    const runner_flag *tables[] = {COMMON_FLAGS, own_flags};
    for (size_t i = 0; i < LENGTH(tables); i++) {
        for (const runner_flag *flag = tables[i]; flag && flag->name; flag++) {
            if (strcmp(flag->name, name) == 0) return flag->value_count;
        }
    }
    runner_fail("usage", "unknown argument %s", name);
}

char **runner_next(const char *flag, int *cursor) {
    while (*cursor < word_count) {
        char **use = words + *cursor;
        int count = value_count(*use);
        *cursor += 1 + count;
        if (*cursor > word_count) runner_fail("usage", "%s takes %d value(s)", *use, count);
        if (strcmp(*use, flag) == 0) return use + 1;
    }
    return NULL;
}

bool runner_has(const char *flag) {
    int cursor = 0;
    return runner_next(flag, &cursor) != NULL;
}

const char *runner_value(const char *flag) {
    const char *value = NULL;
    int cursor = 0;
    for (char **values; (values = runner_next(flag, &cursor));) value = values[0];
    return value;
}

int64_t runner_number(const char *flag, const char *word, int64_t limit) {
    errno = 0;
    long long number = strtoll(word, NULL, 10);
    if (!*word || word[strspn(word, "0123456789")] || errno || number > limit) {
        runner_fail("usage", "%s takes a whole number from 0 to %" PRId64 ", not '%s'", flag, limit, word);
    }
    return number;
}

int64_t runner_number_or(const char *flag, int64_t fallback) {
    const char *word = runner_value(flag);
    return word ? runner_number(flag, word, INT32_MAX) : fallback;
}

const runner_arguments *runner_start(const char *program, int argc, char **argv, const runner_flag *flags) {
    static runner_arguments arguments;
    setpgid(0, 0); /* The supervisor kills this group, with whatever a library has left running. */
    runner_record_hello(program);
    runner_join_turns();
    runner_pin();
    words = argv + 1;
    word_count = argc - 1;
    own_flags = flags;

    arguments.model = runner_value("--model");
    if (!arguments.model) runner_fail("usage", "--model is required");
    arguments.threads = (int)runner_number_or("--threads", 0);
    arguments.profile = runner_has("--profile");
    runner_plan_loop();

    runner_input *inputs = runner_allocate((size_t)argc, sizeof *inputs);
    arguments.inputs = inputs;
    int cursor = 0;
    for (char **values; (values = runner_next("--input", &cursor));) {
        runner_read_input(&inputs[arguments.input_count++], values);
    }
    return &arguments;
}
