/* What every native runner shares: arguments, inputs, the timing loop and records. See docs/agent.md.
 *
 * A runner's main() calls, in this order:
 *   runner_start, runner_record_runtime, runner_record_loaded, runner_record_partition (any number of times),
 *   runner_measure or runner_generate, then, once the runtime has written its files, runner_record_done.
 * No function returns an error: a failure becomes an `error` record and exit code 1.
 */
#ifndef OPFARM_RUNNER_H
#define OPFARM_RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Arguments */

typedef struct {
    const char *name;
    const char *dtype; /* NumPy's name, or "string" */
    const int64_t *shape;
    size_t rank;
    size_t count; /* of elements */
    /* Aligned to 64 bytes, padded with as many zeros, never NULL and never freed. The size fits the shape. */
    void *data;
    size_t size_bytes;
} runner_input;

typedef struct {
    const char *model;
    const runner_input *inputs;
    size_t input_count;
    int threads; /* 0: the runtime's default */
    bool profile;
} runner_arguments;

/* A flag of one runtime's own, and how many words follow it. */
typedef struct {
    const char *name;
    int value_count;
} runner_flag;

/* Writes `hello`, pins the process, parses the arguments and reads the inputs. `flags` is NULL or ends with {NULL, 0}. */
const runner_arguments *runner_start(const char *program, int argc, char **argv, const runner_flag *flags);

/* The words after each use of `flag` in turn, then NULL. Start with *cursor = 0. */
char **runner_next(const char *flag, int *cursor);
bool runner_has(const char *flag);
/* The word after the last use of `flag`, or NULL. */
const char *runner_value(const char *flag);
/* `word` as a whole number from 0 to `limit`; `flag` is for the error message. */
int64_t runner_number(const char *flag, const char *word, int64_t limit);

/* Inference */

/* Only `infer` is timed, and only it is required. A step that fails calls runner_fail. */
typedef struct {
    void *state;
    void (*before)(void *state); /* before each inference: set inputs that the runtime may have overwritten */
    void (*infer)(void *state);
    void (*write_outputs)(void *state); /* with --outputs, once: call runner_write_output for each */
    void (*after)(void *state);         /* after each inference and write_outputs: release or drain */
} runner_steps;

/* Runs the first inference, the warm-up and the timed inferences, and records them and `memory`. */
void runner_measure(const runner_steps *steps);

/* Writes output-<index>.bin and its record. `index` is the output's place in the model. */
void runner_write_output(size_t index, const char *name, const char *dtype, const int64_t *shape, size_t rank,
                         const void *data, size_t size_bytes);

/* Language models */

typedef struct {
    const int32_t *ids; /* `depth` of them for the cache, and then the prompt's */
    size_t depth, prompt, decode;
} runner_workload;

/* `prefill` and `decode` are timed, and return the likeliest next id. The last two steps may be NULL. */
typedef struct {
    void *state;
    void (*reset)(void *state, const int32_t *ids, size_t depth); /* leave exactly these in the cache */
    int32_t (*prefill)(void *state, const int32_t *ids, size_t count);
    int32_t (*decode)(void *state, int32_t id);
    int64_t (*cache_bytes)(void *state); /* after each generation */
    void (*write_outputs)(void *state);  /* with --outputs, after the first prefill: its last logits */
} runner_generator;

/* What --generate asks for, or NULL without it. */
const runner_workload *runner_generation(void);
/* Runs the warm-up and the timed generations, and records them and `memory`. */
void runner_generate(const runner_generator *model);
/* False during the warm-up. */
bool runner_generation_is_timed(void);
/* The first of the highest. `count` is at least 1. */
int32_t runner_argmax(const float *logits, size_t count);

/* Records */

typedef struct {
    const char *name;
    const char *version;
} runner_component;

typedef struct {
    const char *name;
    const char *type;
} runner_node;

/* `version` is NULL where the runtime does not tell. */
void runner_record_runtime(const char *version, const runner_component *components, size_t count);
void runner_record_loaded(int64_t time_ns);
void runner_record_partition(const char *native_backend, const runner_node *nodes, size_t count);
void runner_record_done(void);

/* `stage` is usage, library, provider, options, load, input, run or output. No destructor runs. */
void runner_fail(const char *stage, const char *format, ...) __attribute__((noreturn, format(printf, 2, 3)));

/* Services */

int64_t runner_now_ns(void);
/* Zeroed and never NULL; release it with free(). */
void *runner_allocate(size_t count, size_t size_bytes);
/* The bytes of one element, or 0 for a dtype that is unknown or has no fixed size. */
size_t runner_dtype_bytes(const char *dtype);
/* A whole file, aligned and padded like an input's data; release it with free(). */
void *runner_read_file(const char *stage, const char *path, size_t *size_bytes);
void runner_write_file(const char *path, const void *data, size_t size_bytes);

#ifdef __cplusplus
}
#endif

#endif
