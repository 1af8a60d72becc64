/* The ways in which ONNX Runtime takes an execution provider. */
#include "api.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef struct provider provider;
struct provider {
    text name;
    void (*append)(const provider *, handle session_options);
    text switches[5]; /* the options that an exported function takes as bits, from the lowest */
    struct {
        int create, update, append;
    } slots; /* of a provider that takes an object of options */
};

static text *keys, *values;
static size_t option_count;

static void read_options(void) {
    int cursor = 0;
    while (runner_next("--provider-option", &cursor)) option_count++;
    keys = runner_allocate(option_count, sizeof *keys);
    values = runner_allocate(option_count, sizeof *values);
    cursor = 0;
    for (size_t i = 0; i < option_count; i++) {
        char **option = runner_next("--provider-option", &cursor);
        keys[i] = option[0];
        values[i] = option[1];
    }
}

static uint32_t option_bits(const provider *self) {
    uint32_t bits = 0;
    for (size_t i = 0; i < option_count; i++) {
        size_t bit = 0;
        while (self->switches[bit] && strcmp(self->switches[bit], keys[i]) != 0) bit++;
        if (!self->switches[bit]) {
            runner_fail("provider", "the %s provider has no option %s", self->name, keys[i]);
        }
        if (strcmp(values[i], "1") == 0 || strcasecmp(values[i], "true") == 0) {
            bits |= 1u << bit;
        } else if (strcmp(values[i], "0") == 0 || strcasecmp(values[i], "false") == 0) {
            bits &= ~(1u << bit);
        } else {
            runner_fail("provider", "the option %s takes 0 or 1, not '%s'", keys[i], values[i]);
        }
    }
    return bits;
}

static void append_cpu(const provider *self, handle session_options) {
    (void)session_options;
    option_bits(self);
}

static void append_exported(const provider *self, handle session_options) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "OrtSessionOptionsAppendExecutionProvider_%s", self->name);
    status (*append)(handle, uint32_t) = (status (*)(handle, uint32_t))dlsym(ort.library, symbol);
    if (!append) runner_fail("provider", "this build of ONNX Runtime has no %s provider", self->name);
    ort_check("provider", append(session_options, option_bits(self)));
}

/* These providers' functions have the types of CUDA's, in other slots. */
static void append_with_object(const provider *self, handle session_options) {
    CreateCUDAProviderOptions_type *create = (CreateCUDAProviderOptions_type *)ort.table[self->slots.create];
    UpdateCUDAProviderOptions_type *update = (UpdateCUDAProviderOptions_type *)ort.table[self->slots.update];
    status (*append)(handle, handle) = (status (*)(handle, handle))ort.table[self->slots.append];
    handle options;
    ort_check("provider", create(&options));
    ort_check("provider", update(options, keys, values, option_count));
    ort_check("provider", append(session_options, options));
}

static void append_by_name(const provider *self, handle session_options) {
    CALL("provider", SessionOptionsAppendExecutionProvider, session_options, self->name, keys, values,
         option_count);
}

static void append_plugin(const provider *self, text plugin, handle session_options) {
    if (ort.version < PLUGIN_API) {
        runner_fail("provider", "ONNX Runtime %s is too old to load a provider from a plugin", ort.release);
    }
    /* ONNX Runtime takes a relative path from its own folder. Resolving links would lose the siblings. */
    char name[256], folder[PATH_MAX], path[2 * PATH_MAX];
    bool relative = plugin[0] != '/' && strchr(plugin, '/') && getcwd(folder, sizeof folder);
    snprintf(path, sizeof path, "%s%s%s", relative ? folder : "", relative ? "/" : "", plugin);
    snprintf(name, sizeof name, "%sExecutionProvider", self->name);
    CALL("provider", RegisterExecutionProviderLibrary, ort.env, name, path);

    const handle *devices;
    size_t count;
    CALL("provider", GetEpDevices, ort.env, &devices, &count);
    /* By name alone: QNN's backend_path decides where it runs, and its emulator calls itself a CPU. */
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(ORT(EpDevice_EpName)(devices[i]), name) != 0) continue;
        CALL("provider", SessionOptionsAppendExecutionProvider_V2, session_options, ort.env, &devices[i], 1,
             keys, values, option_count);
        return;
    }
    runner_fail("provider", "%s loaded, but found no device for %s", plugin, name);
}

#define SLOTS(name, ending)                                                  \
    {Create##name##ProviderOptions_slot, Update##name##ProviderOptions_slot, \
     SessionOptionsAppendExecutionProvider_##ending##_slot}

static const provider PROVIDERS[] = {
    {"CPU", .append = append_cpu},
    {"Nnapi", append_exported, .switches = {"use_fp16", "use_nchw", "cpu_disabled", "cpu_only"}},
    {"ACL", append_exported, .switches = {"enable_fast_math"}},
    {"ArmNN", append_exported, .switches = {"use_arena"}},
    {"VSINPU", .append = append_exported},
    {"Rknpu", .append = append_exported},
    {"CUDA", append_with_object, .slots = SLOTS(CUDA, CUDA_V2)},
    {"TensorRT", append_with_object, .slots = SLOTS(TensorRT, TensorRT_V2)},
    {"CANN", append_with_object, .slots = SLOTS(CANN, CANN)},
    {"Dnnl", append_with_object, .slots = SLOTS(Dnnl, Dnnl)},
    {"QNN", .append = append_by_name},
    {"XNNPACK", .append = append_by_name},
    {"SNPE", .append = append_by_name},
    {"WebGPU", .append = append_by_name},
    {"OpenVINO", .append = append_by_name},
    {"CoreML", .append = append_by_name},
    {"VitisAI", .append = append_by_name},
    {"MIGraphX", .append = append_by_name},
    {"AZURE", .append = append_by_name},
};

void ort_append_provider(handle session_options) {
    text name = runner_value("--provider"), plugin = runner_value("--provider-library");
    provider chosen = {name && *name ? name : "CPU", .append = append_by_name};
    for (size_t i = 0; i < LENGTH(PROVIDERS); i++) {
        if (strcasecmp(PROVIDERS[i].name, chosen.name) == 0) chosen = PROVIDERS[i];
    }
    read_options();
    if (plugin) {
        append_plugin(&chosen, plugin, session_options);
    } else {
        chosen.append(&chosen, session_options);
    }
}
