/* Between the files of the shared core. A runtime's runner needs only runner.h. */
#ifndef OPFARM_RUNNER_CORE_H
#define OPFARM_RUNNER_CORE_H

/* These must come before any system header. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif

#include "runner.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define RUNNER_MOST_CPUS 1024

/* The value of a flag that takes one whole number. */
int64_t runner_number_or(const char *flag, int64_t fallback);
void runner_read_input(runner_input *input, char **words);
void runner_plan_loop(void);
/* False on failure, with errno set. */
bool runner_write_all(int descriptor, const void *data, size_t size_bytes);

/* Pins this thread, and so all that it starts, to the CPUs in OPFARM_CPUS. */
void runner_pin(void);
void runner_pin_again(void);
/* Where this thread is, or -1. */
int runner_cpu(void);
/* Moves this thread there if it may run there, and leaves it free to move on. */
void runner_move_to(int cpu);
void runner_note_cpu(void);
/* Moves the CPUs noted since the last call into `cpus`, which holds RUNNER_MOST_CPUS. Returns their count. */
size_t runner_take_cpus(int64_t *cpus);

/* If this is one side of a shared round, waits for its turn to load. */
void runner_join_turns(void);
bool runner_takes_turns(void);
/* Ends a turn as "waiting" or "finished". Returns at the next, with the CPU on which the last side ended. */
int runner_await_turn(const char *state);

/* Both are 0 when they cannot be read. The peak knows of swap only as it was at each call. */
int64_t runner_peak_memory_bytes(void);
int64_t runner_dma_bytes(void);

void runner_record_hello(const char *program);
void runner_record_pinned(void);
void runner_record_first_inference(int64_t time_ns);
/* `turn` is 0 outside of turns. */
void runner_record_samples(const char *phase, int64_t turn, const int64_t *times_ns, size_t count);
void runner_record_generation(const char *phase, int64_t prefill_ns, int64_t decode_ns, const int64_t *tokens,
                              size_t count, int64_t cache_bytes);
void runner_record_output(const char *name, const char *dtype, const int64_t *shape, size_t rank,
                          const char *file);
void runner_record_memory(int64_t peak_memory_bytes, int64_t peak_dma_bytes);

#endif
