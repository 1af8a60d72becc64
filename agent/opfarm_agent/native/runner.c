/* The first inference, the warm-up and the timed inferences. */
#include "runner_core.h"

#include <time.h>

/* On macOS, CLOCK_MONOTONIC counts whole microseconds. */
#ifdef __APPLE__
#define RUNNER_CLOCK CLOCK_UPTIME_RAW
#else
#define RUNNER_CLOCK CLOCK_MONOTONIC
#endif

#define FLUSH_INTERVAL_NS 250000000
#define SAMPLES_PER_RECORD 4096

typedef struct {
    const char *name;
    int64_t at_most, at_least, budget_ms;
} phase;

typedef struct {
    int64_t began_ns, ended_ns;
} span;

static phase warmup, timed;

int64_t runner_now_ns(void) {
    struct timespec now;
    clock_gettime(RUNNER_CLOCK, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void runner_plan_loop(void) {
    warmup =
        (phase){"warmup", runner_number_or("--warmup", 0), 0, runner_number_or("--warmup-ms", INT32_MAX)};
    timed = (phase){"timed", runner_number_or("--iterations", 0), runner_number_or("--min-iterations", 0),
                    runner_number_or("--budget-ms", INT32_MAX)};
}

static span infer(const runner_steps *steps) {
    if (steps->before) steps->before(steps->state);
    int64_t began_ns = runner_now_ns();
    steps->infer(steps->state);
    return (span){began_ns, runner_now_ns()};
}

static void repeat(const runner_steps *steps, const phase *plan, int64_t since_ns) {
    static int64_t times_ns[SAMPLES_PER_RECORD];
    size_t held = 0;
    int64_t deadline_ns = since_ns + plan->budget_ms * 1000000, flushed_ns = runner_now_ns();
    for (int64_t done = 0; done < plan->at_most; done++) {
        if (done >= plan->at_least && runner_now_ns() >= deadline_ns) break;
        span run = infer(steps);
        runner_note_cpu();
        if (steps->after) steps->after(steps->state);
        times_ns[held++] = run.ended_ns - run.began_ns;
        if (held == SAMPLES_PER_RECORD || run.ended_ns - flushed_ns >= FLUSH_INTERVAL_NS) {
            runner_record_samples(plan->name, times_ns, held);
            held = 0;
            flushed_ns = run.ended_ns;
        }
    }
    if (held) runner_record_samples(plan->name, times_ns, held);
}

static int64_t with_dma_now(int64_t peak_bytes) {
    int64_t bytes = runner_dma_bytes();
    return bytes > peak_bytes ? bytes : peak_bytes;
}

void runner_measure(const runner_steps *steps) {
    int64_t dma_bytes = runner_dma_bytes();
    runner_peak_memory_bytes();
    runner_pin_again();
    span first = infer(steps);
    runner_record_first_inference(first.ended_ns - first.began_ns);
    dma_bytes = with_dma_now(dma_bytes);
    runner_peak_memory_bytes();
    if (steps->write_outputs && runner_has("--outputs")) steps->write_outputs(steps->state);
    if (steps->after) steps->after(steps->state);
    repeat(steps, &warmup, first.began_ns);
    repeat(steps, &timed, runner_now_ns());
    runner_record_memory(runner_peak_memory_bytes(), with_dma_now(dma_bytes));
}
