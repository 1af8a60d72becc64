/* One round on ONNX Runtime: open it, load the model, measure, and finish its files. See docs/agent.md. */
#include "api.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERBOSE = 0, WARNING = 2, FATAL = 4 };

static const runner_flag FLAGS[] = {
    {"--library", 1},         {"--require", 1},        {"--provider", 1},  {"--provider-library", 1},
    {"--provider-option", 2}, {"--session-option", 2}, {"--dim", 2},       {"--optimization", 1},
    {"--log-severity", 1},    {"--log-everything", 0}, {"--load-only", 0}, {"--feed", 4},
    {"--state", 4},           {"--shared-state", 4},   {"--logits", 1},    {NULL, 0},
};

typedef struct {
    handle session;
    text *input_names, *output_names;
    handle *inputs, *outputs;
    size_t input_count, output_count;
} inference;

static handle session_options(const runner_arguments *arguments, int severity) {
    handle options;
    CALL("options", CreateSessionOptions, &options);
    CALL("options", SetSessionLogSeverityLevel, options, severity);
    CALL("options", SetIntraOpNumThreads, options, arguments->threads);
    if (runner_has("--optimization")) {
        CALL("options", SetSessionGraphOptimizationLevel, options,
             (int)runner_number_or("--optimization", 0));
    }
    if (arguments->profile) CALL("options", EnableProfiling, options, "profile");
    if (ort.version >= PLACEMENT_API) {
        CALL("options", AddSessionConfigEntry, options, "session.record_ep_graph_assignment_info", "1");
    }
    char **pair;
    for (int cursor = 0; (pair = runner_next("--session-option", &cursor));) {
        CALL("options", AddSessionConfigEntry, options, pair[0], pair[1]);
    }
    for (int cursor = 0; (pair = runner_next("--dim", &cursor));) {
        int64_t size = runner_number("--dim", pair[1], INT64_MAX);
        CALL("options", AddFreeDimensionOverrideByName, options, pair[0], size);
    }
    return options;
}

static handle load(text model, handle options) {
    handle session;
    int64_t began_ns = runner_now_ns();
    CALL("load", CreateSession, ort.env, model, options, &session);
    runner_record_loaded(runner_now_ns() - began_ns);
    return session;
}

static void record_partition(handle partition) {
    text provider;
    const handle *assigned;
    size_t count;
    CALL("load", EpAssignedSubgraph_GetEpName, partition, &provider);
    CALL("load", EpAssignedSubgraph_GetNodes, partition, &assigned, &count);
    runner_node *nodes = runner_allocate(count, sizeof *nodes);
    for (size_t i = 0; i < count; i++) {
        CALL("load", EpAssignedNode_GetName, assigned[i], &nodes[i].name);
        CALL("load", EpAssignedNode_GetOperatorType, assigned[i], &nodes[i].type);
    }
    runner_record_partition(provider, nodes, count);
    free(nodes);
}

static void record_placement(handle session) {
    const handle *partitions;
    size_t count;
    status refusal = ORT(Session_GetEpGraphAssignmentInfo)(session, &partitions, &count);
    if (refusal) { /* A minimal build cannot tell, but still runs. */
        fprintf(stderr, "opfarm: no placement: %s\n", ORT(GetErrorMessage)(refusal));
        return;
    }
    for (size_t i = 0; i < count; i++) record_partition(partitions[i]);
}

static void infer(void *state) {
    inference *run = state;
    CALL("run", Run, run->session, NULL, run->input_names, run->inputs, run->input_count, run->output_names,
         run->output_count, run->outputs);
}

static void write_outputs(void *state) {
    inference *run = state;
    for (size_t i = 0; i < run->output_count; i++) ort_write_value(i, run->output_names[i], run->outputs[i]);
}

/* Each run allocates its outputs, as an application's does; their shapes may differ from run to run. */
static void release_outputs(void *state) {
    inference *run = state;
    for (size_t i = 0; i < run->output_count; i++) {
        ORT(ReleaseValue)(run->outputs[i]);
        run->outputs[i] = NULL;
    }
}

static void measure(handle session, const runner_arguments *arguments) {
    static inference run;
    run.session = session;
    run.input_count = arguments->input_count;
    run.input_names = runner_allocate(run.input_count, sizeof(text));
    run.inputs = runner_allocate(run.input_count, sizeof(handle));
    for (size_t i = 0; i < run.input_count; i++) {
        run.input_names[i] = arguments->inputs[i].name;
        run.inputs[i] = ort_input_value(&arguments->inputs[i]);
    }
    CALL("load", SessionGetOutputCount, session, &run.output_count);
    run.output_names = runner_allocate(run.output_count, sizeof(text));
    run.outputs = runner_allocate(run.output_count, sizeof(handle));
    for (size_t i = 0; i < run.output_count; i++) {
        CALL("load", SessionGetOutputName, session, i, ort.allocator, &run.output_names[i]);
    }
    runner_measure(&(runner_steps){
        .state = &run, .infer = infer, .write_outputs = write_outputs, .after = release_outputs});
}

static void end_profile(handle session) {
    text dated_file;
    CALL("output", SessionEndProfiling, session, ort.allocator, &dated_file);
    if (rename(dated_file, "profile.json") != 0) {
        runner_fail("output", "ONNX Runtime wrote no profile: %s", strerror(errno));
    }
}

int main(int argc, char **argv) {
    const runner_arguments *arguments = runner_start("onnxruntime-native", argc, argv, FLAGS);
    text library = runner_value("--library"), severity_word = runner_value("--log-severity");
    if (!library) runner_fail("usage", "--library is required");
    int severity = severity_word ? (int)runner_number("--log-severity", severity_word, FATAL) : WARNING;
    /* QNN's own lines go to the environment's logger, which is otherwise kept quiet: they are legion. */
    int environment_severity = severity > WARNING ? severity : WARNING;
    if (runner_has("--log-everything")) severity = environment_severity = VERBOSE;

    ort_open(library, environment_severity);
    runner_record_runtime(ort.release, NULL, 0);
    handle options = session_options(arguments, severity);
    ort_append_provider(options);
    handle session = load(arguments->model, options);
    if (ort.version >= PLACEMENT_API) record_placement(session);
    if (runner_generation()) {
        ort_generate(session, runner_generation());
    } else if (!runner_has("--load-only")) {
        measure(session, arguments);
    }
    if (arguments->profile) end_profile(session);
    ORT(ReleaseSession)(session); /* QNN's files are whole only after this. */
    runner_record_done();
    _exit(0); /* A crash in a library's exit handlers would fail a round that is whole. */
}
