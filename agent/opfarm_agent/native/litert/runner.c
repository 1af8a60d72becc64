/* Runs a .tflite model through LiteRT's compiled-model interface. See docs/litert.md. */
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "../runner.h"

#define PROFILE_FILE "profile.tsv"

static const runner_flag FLAGS[] = {
    {"--library", 1}, {"--signature", 1}, {"--no-xnnpack", 0}, {"--gpu", 0}, {NULL, 0},
};

/* By LiteRT's number for the element type. */
static const char *const DTYPES[] = {
    [1] = "float32",     [2] = "int32",     [3] = "uint8",   [4] = "int64",    [6] = "bool",
    [7] = "int16",       [8] = "complex64", [9] = "int8",    [10] = "float16", [11] = "float64",
    [12] = "complex128", [13] = "uint64",   [16] = "uint32", [17] = "uint16",  [19] = "bfloat16",
};

static struct {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    LITERT_FUNCTIONS(DECLARE)
} api;

#define CALL(stage, name, ...) check(stage, "LiteRt" #name, api.name(__VA_ARGS__))

typedef struct {
    const runner_arguments *arguments;
    litert_handle environment, subgraph, compiled, profiler;
    size_t signature, output_count;
    litert_handle *inputs, *outputs;
    bool gpu;
    FILE *profile;
    long inferences;
} session;

static void check(const char *stage, const char *function, int status) {
    if (status != 0) runner_fail(stage, "%s failed with status %d", function, status);
}

static void open_library(const char *path) {
    if (!path) runner_fail("usage", "--library is required");
    /* Accelerators are libraries of their own that look up the runtime's symbols. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library) runner_fail("library", "%s", dlerror());
    /* The library does not tell its version. This function came with the release that changed the others. */
    if (!dlsym(library, "LiteRtCreateModelFromFd")) runner_fail("library", "%s is older than LiteRT 2.1.6", path);
#define FIND(name, ...)                                                                                                \
    if (!(*(void **)&api.name = dlsym(library, "LiteRt" #name)))                                                       \
        runner_fail("library", "%s lacks the function LiteRt" #name, path);
    LITERT_FUNCTIONS(FIND)
}

/* Without this, LiteRT would run everything on the CPU and say nothing. */
static void require_gpu(litert_handle environment) {
    size_t count;
    CALL("provider", GetNumAccelerators, environment, &count);
    for (size_t i = 0; i < count; i++) {
        litert_handle accelerator;
        int hardware;
        CALL("provider", GetAccelerator, environment, i, &accelerator);
        CALL("provider", GetAcceleratorHardwareSupport, accelerator, &hardware);
        if (hardware & LITERT_GPU) return;
    }
    runner_fail("provider", "LiteRT could load no GPU accelerator");
}

static void add_settings(litert_handle options, const char *identifier, const char *toml) {
    litert_handle opaque;
    char *owned = strcpy(runner_allocate(strlen(toml) + 1, 1), toml);
    CALL("options", CreateOpaqueOptions, identifier, owned, free, &opaque);
    CALL("options", AddOpaqueOptions, options, opaque);
}

static litert_handle make_options(const session *s) {
    litert_handle options;
    CALL("options", CreateOptions, &options);
    CALL("options", SetOptionsHardwareAccelerators, options, s->gpu ? LITERT_CPU | LITERT_GPU : LITERT_CPU);
    /* Also without the profiler: composite ops are inlined only when these settings are present. */
    add_settings(options, "runtime_options_string",
                 s->arguments->profile ? "enable_profiling = true\n" : "enable_profiling = false\n");

    char cpu[128];
    int used = sprintf(cpu, "kernel_mode = \"%s\"\n", runner_has("--no-xnnpack") ? "builtin" : "xnnpack");
    if (s->arguments->threads) sprintf(cpu + used, "num_threads = %d\n", s->arguments->threads);
    /* 2.4 renamed these settings, and every release ignores the name that is not its own. */
    add_settings(options, "xnnpack", cpu);
    add_settings(options, "cpu_options", cpu);
    return options;
}

static void load(session *s) {
    litert_handle model, signature;
    CALL("load", CreateModelFromFile, s->environment, s->arguments->model, &model);
    CALL("load", GetModelSignature, model, s->signature, &signature);
    CALL("load", GetSignatureSubgraph, signature, &s->subgraph);
    CALL("load", CreateCompiledModel, s->environment, model, make_options(s), &s->compiled);
}

static litert_tensor_type input_type(const session *s, size_t index) {
    const runner_input *input = &s->arguments->inputs[index];
    litert_handle tensor;
    litert_tensor_type type;
    CALL("input", GetSubgraphInput, s->subgraph, index, &tensor);
    CALL("input", GetRankedTensorType, tensor, &type);
    if (input->rank != type.layout.rank || input->rank > LITERT_MAX_RANK)
        runner_fail("input", "%s has %zu dimensions, not %d", input->name, input->rank, type.layout.rank);
    for (size_t axis = 0; axis < input->rank; axis++) {
        if (input->shape[axis] > INT32_MAX) runner_fail("input", "%s is too large for LiteRT", input->name);
        type.layout.dimensions[axis] = (int32_t)input->shape[axis];
    }
    return type;
}

static void resize_inputs(const session *s) {
    size_t count;
    CALL("input", GetNumSubgraphInputs, s->subgraph, &count);
    if (count != s->arguments->input_count)
        runner_fail("input", "the model takes %zu inputs, not %zu", count, s->arguments->input_count);
    for (size_t i = 0; i < count; i++) {
        litert_layout layout = input_type(s, i).layout;
        if (layout.rank > 0)
            CALL("input", CompiledModelResizeInputTensor, s->compiled, s->signature, i, layout.dimensions, layout.rank);
    }
}

static litert_handle make_input(const session *s, size_t index) {
    const runner_input *input = &s->arguments->inputs[index];
    litert_tensor_type type = input_type(s, index);
    litert_handle requirements, buffer;
    size_t size_bytes;
    void *memory;
    CALL("input", GetCompiledModelInputBufferRequirements, s->compiled, s->signature, index, &requirements);
    CALL("input", CreateManagedTensorBufferFromRequirements, s->environment, &type, requirements, &buffer);
    CALL("input", GetTensorBufferPackedSize, buffer, &size_bytes);
    if (size_bytes != input->size_bytes)
        runner_fail("input", "%s has %zu bytes, but the model takes %zu", input->name, input->size_bytes, size_bytes);
    CALL("input", LockTensorBuffer, buffer, &memory, LITERT_LOCK_WRITE);
    memcpy(memory, input->data, size_bytes);
    CALL("input", UnlockTensorBuffer, buffer);
    return buffer;
}

/* The shapes that follow from the inputs' shapes, which the model file does not hold. */
static litert_tensor_type *output_types(const session *s, bool allocate) {
    litert_layout *layouts = runner_allocate(s->output_count, sizeof *layouts);
    litert_tensor_type *types = runner_allocate(s->output_count, sizeof *types);
    CALL("input", GetCompiledModelOutputTensorLayouts, s->compiled, s->signature, s->output_count, layouts, allocate);
    for (size_t i = 0; i < s->output_count; i++) {
        litert_handle tensor;
        CALL("output", GetSubgraphOutput, s->subgraph, i, &tensor);
        CALL("output", GetRankedTensorType, tensor, &types[i]);
        types[i].layout = layouts[i];
    }
    free(layouts);
    return types;
}

static void make_buffers(session *s) {
    CALL("output", GetNumSubgraphOutputs, s->subgraph, &s->output_count);
    litert_tensor_type *types = output_types(s, true);
    s->inputs = runner_allocate(s->arguments->input_count, sizeof *s->inputs);
    s->outputs = runner_allocate(s->output_count, sizeof *s->outputs);
    for (size_t i = 0; i < s->arguments->input_count; i++) s->inputs[i] = make_input(s, i);
    for (size_t i = 0; i < s->output_count; i++) {
        litert_handle requirements;
        CALL("output", GetCompiledModelOutputBufferRequirements, s->compiled, s->signature, i, &requirements);
        CALL("output", CreateManagedTensorBufferFromRequirements, s->environment, &types[i], requirements,
             &s->outputs[i]);
    }
    free(types);
}

static void infer(void *state) {
    session *s = state;
    CALL("run", RunCompiledModel, s->compiled, s->signature, s->arguments->input_count, s->inputs, s->output_count,
         s->outputs);
    /* A GPU may still be working when the call returns. Reading the outputs waits for it. */
    for (size_t i = 0; s->gpu && i < s->output_count; i++) {
        void *memory;
        CALL("run", LockTensorBuffer, s->outputs[i], &memory, LITERT_LOCK_READ);
        CALL("run", UnlockTensorBuffer, s->outputs[i]);
    }
}

static void write_output(const session *s, size_t index, const litert_tensor_type *type) {
    size_t element = (size_t)type->element_type;
    const char *dtype = element < sizeof DTYPES / sizeof *DTYPES ? DTYPES[element] : NULL;
    if (!dtype) return; /* Strings and packed types cannot be compared. */
    int64_t shape[LITERT_MAX_RANK];
    size_t size_bytes = runner_dtype_bytes(dtype), held_bytes;
    for (size_t axis = 0; axis < type->layout.rank; axis++) {
        shape[axis] = type->layout.dimensions[axis];
        size_bytes *= (size_t)shape[axis];
    }
    litert_handle tensor;
    const char *name;
    void *memory;
    CALL("output", GetSubgraphOutput, s->subgraph, index, &tensor);
    CALL("output", GetTensorName, tensor, &name);
    CALL("output", GetTensorBufferPackedSize, s->outputs[index], &held_bytes);
    if (size_bytes > held_bytes) runner_fail("output", "%s has outgrown its buffer", name);
    CALL("output", LockTensorBuffer, s->outputs[index], &memory, LITERT_LOCK_READ);
    runner_write_output(index, name, dtype, shape, type->layout.rank, memory, size_bytes);
    CALL("output", UnlockTensorBuffer, s->outputs[index]);
}

static void write_outputs(void *state) {
    const session *s = state;
    litert_tensor_type *types = output_types(s, false);
    for (size_t i = 0; i < s->output_count; i++) write_output(s, i, &types[i]);
    free(types);
}

static void start_profile(session *s) {
    if (!(s->profile = fopen(PROFILE_FILE, "w"))) runner_fail("output", "cannot create " PROFILE_FILE);
    fputs("inference\ttype\tsubgraph\tnode\tstart_us\telapsed_us\ttag\n", s->profile);
    CALL("options", CompiledModelGetProfiler, s->compiled, &s->profiler);
    CALL("options", StartProfiler, s->profiler);
}

/* The profiler's buffer has a fixed size, so it is emptied after each inference. */
static void drain_profile(void *state) {
    session *s = state;
    int count;
    CALL("output", GetNumProfilerEvents, s->profiler, &count);
    litert_event *events = runner_allocate((size_t)count, sizeof *events);
    CALL("output", GetProfilerEvents, s->profiler, count, events);
    for (const litert_event *e = events; e < events + count; e++)
        fprintf(s->profile, "%ld\t%d\t%" PRId64 "\t%" PRId64 "\t%" PRIu64 "\t%" PRIu64 "\t%.*s\n", s->inferences,
                e->type, e->subgraph, e->node, e->start_us, e->elapsed_us, (int)strcspn(e->tag, "\r\n"), e->tag);
    free(events);
    s->inferences++;
    CALL("output", StartProfiler, s->profiler); /* LiteRtResetProfiler would also stop it. */
}

int main(int argc, char **argv) {
    session s = {.arguments = runner_start("opfarm-litert-runner", argc, argv, FLAGS)};
    s.gpu = runner_has("--gpu");
    if (runner_has("--signature"))
        s.signature = (size_t)runner_number("--signature", runner_value("--signature"), INT_MAX);

    open_library(runner_value("--library"));
    CALL("library", CreateEnvironment, 0, NULL, &s.environment);
    runner_record_runtime(NULL, NULL, 0);
    if (s.gpu) require_gpu(s.environment);

    int64_t start_ns = runner_now_ns();
    load(&s);
    resize_inputs(&s);
    make_buffers(&s);
    runner_record_loaded(runner_now_ns() - start_ns);

    if (s.arguments->profile) start_profile(&s);
    runner_measure(&(runner_steps){
        .state = &s, .infer = infer, .write_outputs = write_outputs, .after = s.profile ? drain_profile : NULL});
    if (s.profile && (ferror(s.profile) || fclose(s.profile))) runner_fail("output", "cannot write " PROFILE_FILE);
    runner_record_done();
    /* Accelerators' threads are still alive, and static destructors would run under them. */
    fflush(NULL);
    _Exit(0);
}
