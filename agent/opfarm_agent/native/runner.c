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
#define TURN_MS 10
#define FEWEST_TURNS 10
/* Cold caches are lost in an inference this long, and an untimed one would double the cost. */
#define LONG_INFERENCE_NS 250000000

typedef struct {
    const char *name;
    int64_t at_most, at_least, budget_ms, turn;
} phase;

typedef struct {
    int64_t began_ns, ended_ns;
} span;

static phase warmup, timed;
static int64_t fastest_ns = INT64_MAX;

int64_t runner_now_ns(void) {
    struct timespec now;
    clock_gettime(RUNNER_CLOCK, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void runner_plan_loop(void) {
    warmup =
        (phase){"warmup", runner_number_or("--warmup", 0), 0, runner_number_or("--warmup-ms", INT32_MAX), 0};
    timed = (phase){"timed", runner_number_or("--iterations", 0), runner_number_or("--min-iterations", 0),
                    runner_number_or("--budget-ms", INT32_MAX), 0};
}

static span infer(const runner_steps *steps) {
    if (steps->before) steps->before(steps->state);
    int64_t began_ns = runner_now_ns();
    steps->infer(steps->state);
    int64_t ended_ns = runner_now_ns();
    if (ended_ns - began_ns < fastest_ns) fastest_ns = ended_ns - began_ns;
    return (span){began_ns, ended_ns};
}

/* Returns how many it ran. */
static int64_t repeat(const runner_steps *steps, const phase *plan, int64_t since_ns) {
    static int64_t times_ns[SAMPLES_PER_RECORD];
    size_t held = 0;
    int64_t deadline_ns = since_ns + plan->budget_ms * 1000000, flushed_ns = runner_now_ns();
    int64_t done = 0;
    for (; done < plan->at_most; done++) {
        if (done >= plan->at_least && runner_now_ns() >= deadline_ns) break;
        span run = infer(steps);
        runner_note_cpu();
        if (steps->after) steps->after(steps->state);
        times_ns[held++] = run.ended_ns - run.began_ns;
        if (held == SAMPLES_PER_RECORD || run.ended_ns - flushed_ns >= FLUSH_INTERVAL_NS) {
            runner_record_samples(plan->name, plan->turn, times_ns, held);
            held = 0;
            flushed_ns = run.ended_ns;
        }
    }
    if (held) runner_record_samples(plan->name, plan->turn, times_ns, held);
    return done;
}

/* The budget counts only this side's own timed inferences, and little of what interrupts them. */
static void repeat_in_turns(const runner_steps *steps) {
    int64_t done = 0, left_ns = timed.budget_ms * 1000000;
    int64_t share = (timed.at_most + FEWEST_TURNS - 1) / FEWEST_TURNS;
    bool one_thread = runner_number_or("--threads", 0) == 1;
    for (int64_t turn = 1; done < timed.at_most && (done < timed.at_least || left_ns > 0); turn++) {
        int cpu = runner_await_turn("waiting");
        /* Each core has its own clock and neighbours. A pool's threads are left to the scheduler. */
        if (one_thread) runner_move_to(cpu);
        if (fastest_ns < LONG_INFERENCE_NS) {
            infer(steps);
            if (steps->after) steps->after(steps->state);
        }
        int64_t most = timed.at_most - done < share ? timed.at_most - done : share;
        /* If another program takes most of the turn, half of what would have fitted is still run. */
        int64_t least = 1 + TURN_MS * 1000000 / (2 * fastest_ns + 1), began_ns = runner_now_ns();
        int64_t count = repeat(steps, &(phase){"timed", most, least, TURN_MS, turn}, began_ns);
        int64_t took_ns = runner_now_ns() - began_ns, own_ns = 2 * count * fastest_ns;
        done += count;
        left_ns -= took_ns < own_ns ? took_ns : own_ns;
    }
    runner_await_turn("finished");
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
    if (runner_takes_turns()) {
        repeat_in_turns(steps);
    } else {
        repeat(steps, &timed, runner_now_ns());
    }
    runner_record_memory(runner_peak_memory_bytes(), with_dma_now(dma_bytes));
}
