/* A language model's loop. Where the plain loop counts inferences, this one counts whole generations. */
#include "runner_core.h"

#include <string.h>

static bool is_timed;

const runner_workload *runner_generation(void) {
    static runner_workload workload;
    if (workload.ids) return &workload;
    int cursor = 0;
    char **counts = runner_next("--generate", &cursor);
    if (!counts) return NULL;
    workload.depth = (size_t)runner_number("--generate", counts[0], INT32_MAX / 4);
    workload.prompt = (size_t)runner_number("--generate", counts[1], INT32_MAX / 4);
    workload.decode = (size_t)runner_number("--generate", counts[2], INT32_MAX / 4);
    if (!workload.prompt || !workload.decode) runner_fail("usage", "--generate needs a prompt and a step");
    runner_input ids = {0};
    cursor = 0;
    char **words = runner_next("--input", &cursor);
    if (words) runner_read_input(&ids, words);
    if (!words || strcmp(ids.dtype, "int32") != 0 || ids.count != workload.depth + workload.prompt) {
        runner_fail("input", "--generate needs an int32 --input of %zu ids", workload.depth + workload.prompt);
    }
    workload.ids = ids.data;
    return &workload;
}

bool runner_generation_is_timed(void) { return is_timed; }

int32_t runner_argmax(const float *logits, size_t count) {
    size_t best = 0;
    float highest = logits[0];
    for (size_t i = 1; i < count; i++) {
        if (logits[i] > highest) highest = logits[best = i];
    }
    return (int32_t)best;
}

/* Nothing is written between its steps. Returns the time that it took, without the reset. */
static int64_t generate(const runner_generator *model, int64_t turn) {
    static int64_t *tokens, *steps_ns;
    const runner_workload *work = runner_generation();
    bool first = !tokens;
    if (first) {
        tokens = runner_allocate(work->decode + 1, sizeof *tokens);
        steps_ns = runner_allocate(work->decode, sizeof *steps_ns);
    }
    model->reset(model->state, work->ids, work->depth);
    int64_t began_ns = runner_now_ns();
    tokens[0] = model->prefill(model->state, work->ids + work->depth, work->prompt);
    int64_t prefill_ns = runner_now_ns() - began_ns, decode_ns = 0;
    if (first) runner_record_first_inference(prefill_ns);
    if (first && model->write_outputs && runner_has("--outputs")) model->write_outputs(model->state);
    for (size_t i = 0; i < work->decode; i++) {
        began_ns = runner_now_ns();
        tokens[i + 1] = model->decode(model->state, (int32_t)tokens[i]);
        decode_ns += steps_ns[i] = runner_now_ns() - began_ns;
        runner_note_cpu();
    }
    const char *phase = is_timed ? "timed" : "warmup";
    runner_record_samples(phase, turn, steps_ns, work->decode);
    runner_record_generation(phase, prefill_ns, decode_ns, tokens, work->decode + 1,
                             model->cache_bytes ? model->cache_bytes(model->state) : 0);
    runner_peak_memory_bytes(); /* It sees swap only when it is asked. */
    return prefill_ns + decode_ns;
}

static int64_t budget_ns(const char *flag) { return runner_number_or(flag, INT32_MAX) * 1000000; }

/* A turn is one whole generation. There the budget counts only this side's own. */
static void repeat_timed(const runner_generator *model) {
    int64_t at_most = runner_number_or("--iterations", 0), at_least = runner_number_or("--min-iterations", 0);
    int64_t left_ns = budget_ns("--budget-ms");
    is_timed = true;
    for (int64_t done = 0; done < at_most && (done < at_least || left_ns > 0); done++) {
        if (runner_takes_turns()) {
            int cpu = runner_await_turn("waiting");
            if (runner_number_or("--threads", 0) == 1) runner_move_to(cpu);
            left_ns -= generate(model, done + 1);
        } else {
            int64_t began_ns = runner_now_ns();
            generate(model, 0);
            left_ns -= runner_now_ns() - began_ns;
        }
    }
    is_timed = false;
    if (runner_takes_turns()) runner_await_turn("finished");
}

void runner_generate(const runner_generator *model) {
    if (!runner_generation()) runner_fail("usage", "--generate is required");
    runner_peak_memory_bytes();
    runner_pin_again();
    int64_t warm_ns = runner_now_ns() + budget_ns("--warmup-ms");
    /* The first is never timed, so every shape has been seen before it counts. */
    generate(model, 0);
    int64_t dma_bytes = runner_dma_bytes();
    for (int64_t left = runner_number_or("--warmup", 0); left > 0 && runner_now_ns() < warm_ns; left--) {
        generate(model, 0);
    }
    repeat_timed(model);
    int64_t last_dma_bytes = runner_dma_bytes();
    runner_record_memory(runner_peak_memory_bytes(), last_dma_bytes > dma_bytes ? last_dma_bytes : dma_bytes);
}
