/* Generates with llama.cpp, built against the bundle's own headers. See docs/llamacpp.md.
 *
 * trace.txt holds llama.cpp's log of the traced generations, which has the scheduler's splits, and these lines:
 *   @step PHASE               a step begins. PHASE is prefill, decode or other
 *   @op TIME_NS TYPE NAME SOURCE SOURCE_TYPE
 *                             with --profile, each op in the order in which it ran; -1 if it was not timed here
 *   @end TIME_NS              the step is over
 */
#include "../runner.h"

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const runner_flag FLAGS[] = {
    {"--backends-folder", 1}, {"--device", 1},     {"--without-blas", 0}, {"--gpu-layers", 1}, {"--batch", 1},
    {"--ubatch", 1},          {"--flash-attn", 1}, {"--cache-type", 1},   {NULL, 0},
};

static struct llama_context *context;
static size_t vocabulary;
static ggml_backend_dev_t devices[2]; /* the accelerator, if there is one, and then NULL */
static bool profiling, tracing;
static FILE *trace;
static int64_t cache_bytes, op_began_ns;

static void hear(enum ggml_log_level level, const char *text, void *unused) {
    if (tracing) fputs(text, trace);
    if (level != GGML_LOG_LEVEL_DEBUG) fputs(text, stderr);
}

static bool only_views(const struct ggml_tensor *node) {
    return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
           node->op == GGML_OP_TRANSPOSE;
}

/* The scheduler waits for each node that is asked for. An accelerator's are left to its own profiler, since
 * the wait would cost more than the op. */
static bool observe(struct ggml_tensor *node, bool ask, void *unused) {
    int64_t time_ns = ask ? -1 : runner_now_ns() - op_began_ns;
    if (ask && only_views(node)) return false;
    if (ask && (!devices[0] || !node->buffer ||
                ggml_backend_buffer_get_type(node->buffer) != ggml_backend_dev_buffer_type(devices[0]))) {
        op_began_ns = runner_now_ns();
        return true;
    }
    const struct ggml_tensor *first = node->src[0];
    fprintf(trace, "@op\t%lld\t%s\t%s\t%s\t%s\n", (long long)time_ns, ggml_op_desc(node), node->name,
            first ? first->name : "", first ? ggml_type_name(first->type) : "");
    return !ask;
}

static void evaluate(const int32_t *ids, size_t count) {
    for (size_t done = 0, batch = llama_n_batch(context); done < count; done += batch) {
        int32_t size = (int32_t)(count - done < batch ? count - done : batch);
        int32_t status = llama_decode(context, llama_batch_get_one((llama_token *)ids + done, size));
        if (status) runner_fail("run", "llama_decode returned %d", status);
    }
    llama_synchronize(context);
}

/* A timed round traces only its first generation, which is a warm-up. */
static int32_t step(const char *phase, const int32_t *ids, size_t count) {
    if (tracing) fprintf(trace, "\n@step\t%s\n", profiling && !runner_generation_is_timed() ? "other" : phase);
    int64_t began_ns = runner_now_ns();
    evaluate(ids, count);
    const float *logits = llama_get_logits_ith(context, -1);
    if (!logits) runner_fail("run", "the model gave no logits, so it does not generate text");
    int32_t next = runner_argmax(logits, vocabulary);
    if (tracing) fprintf(trace, "\n@end\t%lld\n", (long long)(runner_now_ns() - began_ns));
    return next;
}

static int32_t prefill(void *unused, const int32_t *ids, size_t count) { return step("prefill", ids, count); }

static int32_t decode(void *unused, int32_t id) { return step("decode", &id, 1); }

/* Cutting the cache back costs nothing. A recurrent state or a sliding window cannot be, and is made again. */
static void reset(void *unused, const int32_t *ids, size_t depth) {
    static bool started;
    llama_memory_t memory = llama_get_memory(context);
    tracing = profiling || !started;
    bool kept = started && depth && llama_memory_seq_pos_min(memory, 0) == 0 &&
                llama_memory_seq_rm(memory, 0, (llama_pos)depth, -1);
    started = true;
    if (kept) return;
    llama_memory_clear(memory, false);
    if (depth) step("other", ids, depth);
}

static int64_t measure_cache(void *unused) {
    if (!cache_bytes) cache_bytes = (int64_t)llama_state_seq_get_size(context, 0);
    return cache_bytes;
}

static void write_logits(void *unused) {
    runner_write_output(0, "logits", "float32", (int64_t[]){1, (int64_t)vocabulary}, 2,
                        llama_get_logits_ith(context, -1), vocabulary * sizeof(float));
}

static void open_backends(void) {
    ggml_backend_load_all_from_path(runner_value("--backends-folder"));
    ggml_backend_reg_t blas = ggml_backend_reg_by_name("BLAS");
    if (blas && runner_has("--without-blas")) ggml_backend_unload(blas);
    llama_backend_init();
    const char *name = runner_value("--device");
    if (name && !(devices[0] = ggml_backend_dev_by_name(name))) {
        runner_fail("provider", "llama.cpp found no device %s", name);
    }
}

static int32_t number_or(const char *flag, int32_t fallback) {
    const char *word = runner_value(flag);
    return word ? (int32_t)runner_number(flag, word, INT32_MAX) : fallback;
}

static enum ggml_type cache_type(const char *name) {
    const enum ggml_type types[] = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strcmp(ggml_type_name(types[i]), name) == 0) return types[i];
    }
    runner_fail("usage", "there is no cache type %s", name);
}

/* Both structs are returned by value, so a library with larger ones writes past them: hence the spare room. */
static struct {
    struct llama_model_params model;
    char after_model[1024];
    struct llama_context_params context;
    char after_context[1024];
} settings;

/* Headers of another release put these defaults in other places. */
static void read_defaults(void) {
    settings.model = llama_model_default_params();
    settings.context = llama_context_default_params();
    const struct llama_context_params *c = &settings.context;
    if (c->type_k != GGML_TYPE_F16 || c->type_v != GGML_TYPE_F16 || c->cb_eval || c->embeddings ||
        !c->offload_kqv || c->flash_attn_type != LLAMA_FLASH_ATTN_TYPE_AUTO ||
        c->n_threads != GGML_DEFAULT_N_THREADS || c->n_threads_batch != GGML_DEFAULT_N_THREADS ||
        settings.model.vocab_only || !settings.model.use_extra_bufts) {
        runner_fail("library", "llama.h does not describe this libllama");
    }
}

static void choose_settings(const runner_arguments *arguments, const runner_workload *work) {
    settings.model.devices = devices;
    settings.model.n_gpu_layers = devices[0] ? number_or("--gpu-layers", 9999) : 0;
    struct llama_context_params *c = &settings.context;
    c->n_ctx = (uint32_t)(work->depth + work->prompt + work->decode);
    c->n_batch = (uint32_t)number_or("--batch", (int32_t)c->n_batch);
    c->n_ubatch = (uint32_t)number_or("--ubatch", (int32_t)c->n_ubatch);
    if (arguments->threads) c->n_threads = c->n_threads_batch = arguments->threads;
    const char *flash = runner_value("--flash-attn"), *type = runner_value("--cache-type");
    if (flash && strcmp(flash, "on") == 0) c->flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    if (flash && strcmp(flash, "off") == 0) c->flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (type) c->type_k = c->type_v = cache_type(type);
    c->swa_full = false; /* as in llama.cpp's own programs */
    if (profiling) c->cb_eval = observe;
}

/* Without a pool, a build that has no OpenMP starts its threads anew for each step. */
static void attach_threads(int count) {
    ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    __typeof__(ggml_threadpool_new) *new_pool = ggml_backend_reg_get_proc_address(cpu, "ggml_threadpool_new");
    struct ggml_threadpool_params wanted = ggml_threadpool_params_default(count);
    struct ggml_threadpool *pool = new_pool ? new_pool(&wanted) : NULL;
    if (!pool) runner_fail("load", "llama.cpp could not start %d threads", count);
    llama_attach_threadpool(context, pool, NULL);
}

int main(int argc, char **argv) {
    const runner_arguments *arguments = runner_start("llamacpp", argc, argv, FLAGS);
    const runner_workload *work = runner_generation();
    if (!work) runner_fail("usage", "--generate is required");
    profiling = arguments->profile;
    if (!(trace = fopen("trace.txt", "w"))) runner_fail("output", "cannot write trace.txt");
    /* 1 prints a line for each split of a new graph, which costs next to nothing. 2 adds each node. */
    setenv("GGML_SCHED_DEBUG", profiling ? "2" : "1", 1);
    llama_log_set(hear, NULL);
    read_defaults();
    open_backends();
    runner_record_runtime(NULL, (runner_component[]){{"ggml", ggml_version()}, {"commit", ggml_commit()}}, 2);

    choose_settings(arguments, work);
    int64_t began_ns = runner_now_ns();
    struct llama_model *model = llama_model_load_from_file(arguments->model, settings.model);
    if (!model) runner_fail("load", "llama.cpp could not load the model");
    if (!(context = llama_init_from_model(model, settings.context))) {
        runner_fail("load", "llama.cpp could not make a context of %u tokens", settings.context.n_ctx);
    }
    attach_threads(settings.context.n_threads);
    runner_record_loaded(runner_now_ns() - began_ns);
    if (llama_model_has_encoder(model) || !llama_get_memory(context)) {
        runner_fail("load", "the model is not a plain decoder, so it does not generate text");
    }
    vocabulary = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model));

    runner_generate(&(runner_generator){.reset = reset, .prefill = prefill, .decode = decode,
                                        .cache_bytes = measure_cache, .write_outputs = write_logits});
    tracing = false;
    llama_free(context); /* OpenCL writes its profile here. */
    llama_model_free(model);
    if (ferror(trace) || fclose(trace)) runner_fail("output", "cannot write trace.txt");
    runner_record_done();
    return 0;
}
