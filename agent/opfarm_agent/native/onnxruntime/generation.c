/* Drives a decoder by the host's plan: --feed, --state, --shared-state and --logits. See docs/agent.md. */
#include "api.h"

#include <stdlib.h>
#include <string.h>

/* A longer chunk would raise the peak memory, since most exports compute logits for each of its tokens. */
#define FILL_CHUNK 128
#define MOST_RANK 8

enum { FLOAT32 = 1, FLOAT16 = 10, BFLOAT16 = 16 };
typedef enum { IDS, MASK, POSITIONS, HAS_PAST, ONE } feed_role;
static const text ROLES[] = {"ids", "mask", "positions", "has-past", "one"};

typedef struct {
    feed_role role;
    text dtype;
    size_t rank, width;
    char *values; /* One for each place in the context. */
} feed;

typedef struct {
    runner_input empty;
    bool shared; /* Its past and its present are one buffer, as long as the whole context. */
} cache_tensor;

/* The inputs are the cache's tensors and then the feeds. The outputs are the cache's and then the logits. */
typedef struct {
    handle session, *inputs, *outputs;
    text *input_names, *output_names;
    cache_tensor *cache;
    feed *feeds;
    size_t cache_count, feed_count, length;
    bool can_rewind, filled;
} decoder;

typedef struct {
    char *data;
    int type;
    size_t count, last_dimension;
} tensor_view;

static size_t uses_of(text flag) {
    size_t count = 0;
    for (int cursor = 0; runner_next(flag, &cursor);) count++;
    return count;
}

static void store(const feed *to, size_t place, int64_t value) {
    char *at = to->values + place * to->width;
    if (strcmp(to->dtype, "float32") == 0) {
        *(float *)at = (float)value;
    } else {
        memcpy(at, &value, to->width); /* Every target is little-endian. */
    }
}

static void plan_feed(decoder *model, char **words, size_t context) {
    feed *next = &model->feeds[model->feed_count];
    size_t role = 0;
    while (role < LENGTH(ROLES) && strcmp(ROLES[role], words[0]) != 0) role++;
    *next = (feed){(feed_role)role, words[2], (size_t)runner_number("--feed", words[3], MOST_RANK),
                   runner_dtype_bytes(words[2]), NULL};
    if (role == LENGTH(ROLES) || next->width == 0 || next->width > sizeof(int64_t)) {
        runner_fail("usage", "--feed cannot give %s as %s", words[0], words[2]);
    }
    next->values = runner_allocate(context, next->width);
    for (size_t i = 0; i < context; i++) store(next, i, role == POSITIONS ? (int64_t)i : 1);
    model->input_names[model->cache_count + model->feed_count++] = words[1];
}

static void plan_state(decoder *model, char **words, bool shared) {
    int64_t *shape = runner_allocate(MOST_RANK, sizeof *shape);
    runner_input empty = {.name = words[0], .dtype = words[2], .shape = shape, .count = 1};
    char *copy = strdup(words[3]);
    for (char *rest = copy; rest && empty.rank < MOST_RANK; empty.rank++) {
        shape[empty.rank] = runner_number("--state", strsep(&rest, ","), INT32_MAX);
        empty.count *= (size_t)shape[empty.rank];
    }
    free(copy);
    empty.size_bytes = empty.count * runner_dtype_bytes(empty.dtype);
    empty.data = runner_allocate(empty.size_bytes, 1);
    size_t index = model->cache_count++;
    model->cache[index] = (cache_tensor){empty, shared};
    model->input_names[index] = words[0];
    model->output_names[index] = words[1];
    if (shared) model->inputs[index] = model->outputs[index] = ort_input_value(&empty);
}

static handle feed_value(const feed *from, size_t past, const int32_t *ids, size_t count) {
    size_t first = 0, length = 1;
    if (from->role == IDS) {
        for (size_t i = 0; i < count; i++) store(from, i, ids[i]);
        length = count;
    } else if (from->role == MASK) {
        length = past + count;
    } else if (from->role == POSITIONS) {
        first = past;
        length = count;
    } else if (from->role == HAS_PAST) {
        store(from, 0, past > 0);
    }
    int64_t shape[MOST_RANK];
    for (size_t i = 0; i < from->rank; i++) shape[i] = i + 1 == from->rank ? (int64_t)length : 1;
    return ort_input_value(&(runner_input){"", from->dtype, shape, from->rank, length,
                                           from->values + first * from->width, length * from->width});
}

static tensor_view view_of(handle value) {
    handle info;
    size_t rank;
    int64_t shape[MOST_RANK];
    tensor_view view = {.count = 1};
    CALL("run", GetTensorTypeAndShape, value, &info);
    CALL("run", GetTensorElementType, info, &view.type);
    CALL("run", GetDimensionsCount, info, &rank);
    CALL("run", GetDimensions, info, shape, MOST_RANK);
    ORT(ReleaseTensorTypeAndShapeInfo)(info);
    for (size_t i = 0; i < rank && i < MOST_RANK; i++) view.count *= view.last_dimension = (size_t)shape[i];
    if (view.count) CALL("run", GetTensorMutableData, value, (void **)&view.data);
    return view;
}

/* Those of the last position. */
static tensor_view last_logits(const decoder *model) {
    tensor_view all = view_of(model->outputs[model->cache_count]);
    if (!all.count || !all.last_dimension || (all.type != FLOAT32 && all.type != FLOAT16 && all.type != BFLOAT16)) {
        runner_fail("run", "the output %s holds no logits", model->output_names[model->cache_count]);
    }
    all.data += (all.count - all.last_dimension) * (all.type == FLOAT32 ? 4 : 2);
    all.count = all.last_dimension;
    return all;
}

/* Both 16-bit types are a sign and a magnitude, so they can be ranked without converting them. */
static int32_t argmax_of_halves(const uint16_t *logits, size_t count) {
    int32_t best = 0, highest = -0x8000;
    for (size_t i = 0; i < count; i++) {
        int32_t rank = logits[i] & 0x8000 ? -(logits[i] & 0x7fff) : logits[i];
        if (rank > highest) {
            highest = rank;
            best = (int32_t)i;
        }
    }
    return best;
}

static int32_t append(void *state, const int32_t *ids, size_t count) {
    decoder *model = state;
    handle *fed = model->inputs + model->cache_count, *logits = model->outputs + model->cache_count;
    ORT(ReleaseValue)(*logits);
    *logits = NULL;
    for (size_t i = 0; i < model->feed_count; i++) fed[i] = feed_value(&model->feeds[i], model->length, ids, count);
    CALL("run", Run, model->session, NULL, model->input_names, model->inputs,
         model->cache_count + model->feed_count, model->output_names, model->cache_count + 1, model->outputs);
    for (size_t i = 0; i < model->feed_count; i++) ORT(ReleaseValue)(fed[i]);
    for (size_t i = 0; i < model->cache_count; i++) {
        if (model->cache[i].shared) continue;
        ORT(ReleaseValue)(model->inputs[i]);
        model->inputs[i] = model->outputs[i];
        model->outputs[i] = NULL;
    }
    model->length += count;
    tensor_view last = last_logits(model);
    return last.type == FLOAT32 ? runner_argmax((const float *)last.data, last.count)
                                : argmax_of_halves((const uint16_t *)last.data, last.count);
}

static int32_t decode(void *state, int32_t id) { return append(state, &id, 1); }

/* A cache that cannot be rewound is filled again, since a copy of it would count as the model's memory. */
static void reset(void *state, const int32_t *ids, size_t depth) {
    decoder *model = state;
    model->length = model->can_rewind && model->filled ? depth : 0;
    for (size_t i = 0; i < model->cache_count; i++) {
        if (model->cache[i].shared) continue;
        ORT(ReleaseValue)(model->inputs[i]);
        model->inputs[i] = ort_input_value(&model->cache[i].empty);
    }
    while (model->length < depth) {
        size_t left = depth - model->length;
        append(model, ids + model->length, left < FILL_CHUNK ? left : FILL_CHUNK);
    }
    model->filled = true;
}

static int64_t cache_bytes(void *state) {
    decoder *model = state;
    size_t total = 0;
    for (size_t i = 0; i < model->cache_count; i++) {
        total += view_of(model->inputs[i]).count * runner_dtype_bytes(model->cache[i].empty.dtype);
    }
    return (int64_t)total;
}

static void write_logits(void *state) {
    decoder *model = state;
    tensor_view last = last_logits(model);
    text dtype = last.type == FLOAT32 ? "float32" : last.type == FLOAT16 ? "float16" : "bfloat16";
    runner_write_output(0, model->output_names[model->cache_count], dtype, (int64_t[]){1, (int64_t)last.count}, 2,
                        last.data, last.count * runner_dtype_bytes(dtype));
}

void ort_generate(handle session, const runner_workload *work) {
    size_t most = uses_of("--state") + uses_of("--shared-state") + uses_of("--feed") + 1;
    decoder model = {
        .session = session,
        .inputs = runner_allocate(most, sizeof(handle)),
        .outputs = runner_allocate(most, sizeof(handle)),
        .input_names = runner_allocate(most, sizeof(text)),
        .output_names = runner_allocate(most, sizeof(text)),
        .cache = runner_allocate(most, sizeof(cache_tensor)),
        .feeds = runner_allocate(most, sizeof(feed)),
        .can_rewind = !runner_has("--state"),
    };
    char **words;
    for (int cursor = 0; (words = runner_next("--state", &cursor));) plan_state(&model, words, false);
    for (int cursor = 0; (words = runner_next("--shared-state", &cursor));) plan_state(&model, words, true);
    for (int cursor = 0; (words = runner_next("--feed", &cursor));) {
        plan_feed(&model, words, work->depth + work->prompt + work->decode);
    }
    model.output_names[model.cache_count] = runner_value("--logits");
    if (!model.output_names[model.cache_count]) runner_fail("usage", "--generate needs --logits");
    runner_generate(&(runner_generator){&model, reset, append, decode, cache_bytes, write_logits});
    /* They may be the session's own memory, which must go before it does. */
    for (size_t i = 0; i < model.cache_count; i++) ORT(ReleaseValue)(model.inputs[i]);
    ORT(ReleaseValue)(model.outputs[model.cache_count]);
}
