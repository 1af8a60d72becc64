// Runs one method of a .pte. Its own flags are in docs/executorch.md.
#include <dlfcn.h>
#include <executorch/extension/module/module.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/platform/platform.h>
#include <executorch/runtime/platform/runtime.h>
#ifdef OPFARM_ETDUMP
#include <executorch/devtools/etdump/etdump_flatcc.h>
#endif

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tensors.h"

using namespace executorch::runtime;

// ExecuTorch exports these but installs no header for them. A build without a thread pool lacks them.
namespace executorch::extension::threadpool {
class ThreadPool {
public:
    __attribute__((weak)) bool _unsafe_reset_threadpool(uint32_t count);
};
__attribute__((weak)) ThreadPool *get_threadpool();
}  // namespace executorch::extension::threadpool

namespace {

constexpr size_t ALIGNMENT = 64;
constexpr runner_flag FLAGS[] = {
    {"--method", 1},         {"--data", 1},         {"--require", 1}, {"--backend-option", 3},
    {"--shared-buffers", 0}, {"--dump-tensors", 0}, {nullptr, 0},
};

// Android's default is logcat, where the round's log would not get it.
void log_to_stderr(et_timestamp_t, et_pal_log_level_t level, const char *file, const char *, size_t line,
                   const char *message, size_t) {
    fprintf(stderr, "%c executorch:%s:%zu] %s\n", level, file, line, message);
}

void check(Error error, const char *stage, const char *what) {
    if (error != Error::Ok)
        runner_fail(stage, "ExecuTorch could not %s: error 0x%x", what, static_cast<unsigned>(error));
}

// Kernels and backends register themselves as their library loads.
void open_libraries() {
    int cursor = 0;
    while (char **words = runner_next("--require", &cursor))
        if (!dlopen(words[0], RTLD_NOW | RTLD_GLOBAL)) runner_fail("library", "%s", dlerror());
}

void set_threads(int count) {
    using namespace executorch::extension::threadpool;
    ThreadPool *pool = get_threadpool ? get_threadpool() : nullptr;
    if (pool)
        pool->_unsafe_reset_threadpool(count);
    else if (count > 1)
        runner_fail("options", "this ExecuTorch was built without a thread pool");
}

// A backend without run-time options accepts any and ignores it, so each is read back.
void set_backend_options() {
    int cursor = 0;
    while (char **words = runner_next("--backend-option", &cursor)) {
        const int wanted = runner_number("--backend-option", words[2], INT_MAX);
        BackendOption option;
        snprintf(option.key, sizeof option.key, "%s", words[1]);
        option.value = wanted;
        bool taken = set_option(words[0], {&option, 1}) == Error::Ok;
        option.value = -1;
        taken = taken && get_option(words[0], {&option, 1}) == Error::Ok && option.value == OptionValue(wanted);
        if (!taken) runner_fail("options", "%s does not take the option %s", words[0], words[1]);
    }
}

void *allocate_plain(size_t size_bytes) {
    void *memory = nullptr;
    if (posix_memalign(&memory, ALIGNMENT, size_bytes + ALIGNMENT) != 0)
        runner_fail("input", "out of memory for a tensor of %zu bytes", size_bytes);
    return memset(memory, 0, size_bytes + ALIGNMENT);
}

void *allocate_shared(size_t size_bytes) {
    const auto allocate = reinterpret_cast<void *(*)(size_t, size_t)>(dlsym(RTLD_DEFAULT, "QnnExecuTorchAllocCustomMem"));
    void *memory = allocate ? allocate(size_bytes, ALIGNMENT) : nullptr;
    if (!memory) runner_fail("options", "QNN gave no shared buffer of %zu bytes", size_bytes);
    return memory;
}

#ifdef OPFARM_ETDUMP
// A QNN program that dumps tensors aborts under a tracer that has no sink, so there always is one.
class TensorSink : public executorch::etdump::DataSinkBase {
public:
    FILE *file = nullptr;

    Result<size_t> write(const void *data, size_t size_bytes) override {
        if (file && fwrite(data, 1, size_bytes, file) != size_bytes) runner_fail("output", "cannot write tensors.bin");
        used_bytes += size_bytes;
        return used_bytes - size_bytes;
    }
    size_t get_used_bytes() const override { return used_bytes; }

private:
    size_t used_bytes = 0;
};

TensorSink sink;

std::unique_ptr<EventTracer> start_trace() {
    auto tracer = std::make_unique<executorch::etdump::ETDumpGen>();
    tracer->set_data_sink(&sink);
    if (runner_has("--dump-tensors")) {
        if (!(sink.file = fopen("tensors.bin", "wb"))) runner_fail("output", "cannot write tensors.bin");
        tracer->set_event_tracer_debug_level(EventTracerDebugLogLevel::kIntermediateOutputs);
    }
    return tracer;
}

void finish_trace(EventTracer &tracer) {
    if (sink.file && fclose(sink.file) != 0) runner_fail("output", "cannot write tensors.bin");
    const auto dump = static_cast<executorch::etdump::ETDumpGen &>(tracer).get_etdump_data();
    runner_write_file(sink.file ? "tensors.etdump" : "profile.etdump", dump.buf ? dump.buf : "", dump.size);
}
#else
// The host notices that no dump came, and says why.
std::unique_ptr<EventTracer> start_trace() { return nullptr; }
void finish_trace(EventTracer &) {}
#endif

// Module::execute also sets inputs and gathers outputs, which must stay outside the clock readings.
struct OpenModule : executorch::extension::Module {
    using Module::Module;
    Method &loaded(const char *name) { return *methods_.at(name).method; }
};

// ExecuTorch says the same only if its logging was compiled in.
void check_backends(OpenModule &module, const char *name) {
    const auto meta = module.method_meta(name);
    check(meta.error(), "load", "read the method");
    for (size_t i = 0; i < meta->num_backends(); i++) {
        const auto backend = meta->get_backend_name(i);
        if (backend.ok() && !get_backend_class(*backend)) runner_fail("provider", "Backend %s is not registered", *backend);
    }
}

OpenModule &load(const runner_arguments &arguments, const char *name) {
    std::vector<std::string> data_files;
    int cursor = 0;
    while (char **words = runner_next("--data", &cursor)) data_files.push_back(words[0]);
    auto tracer = arguments.profile || runner_has("--dump-tensors") ? start_trace() : nullptr;
    const int64_t start_ns = runner_now_ns();
    auto &module = *new OpenModule(arguments.model, data_files, OpenModule::LoadMode::File, std::move(tracer));
    check(module.load(), "load", "read the program");
    check_backends(module, name);
    set_backend_options();
    check(module.load_method(name), "load", "load the method");
    runner_record_loaded(runner_now_ns() - start_ns);
    return module;
}

struct Inference {
    Method &method;
    std::vector<EValue> inputs;
};

void measure(Method &method, const runner_arguments &arguments) {
    const Allocate allocate = runner_has("--shared-buffers") ? allocate_shared : allocate_plain;
    Inference inference{method, bind_inputs(method, arguments, allocate)};
    bind_outputs(method, allocate);
    runner_steps steps{};
    steps.state = &inference;
    // The memory plan reuses an input's space, so each inference needs it set again.
    steps.before = [](void *state) {
        auto &[method, inputs] = *static_cast<Inference *>(state);
        check(method.set_inputs({inputs.data(), inputs.size()}), "input", "take the inputs");
    };
    steps.infer = [](void *state) { check(static_cast<Inference *>(state)->method.execute(), "run", "run the method"); };
    steps.write_outputs = [](void *state) { write_outputs(static_cast<Inference *>(state)->method); };
    runner_measure(&steps);
}

}  // namespace

int main(int argc, char **argv) {
    const runner_arguments &arguments = *runner_start("opfarm-executorch-runner", argc, argv, FLAGS);
    const char *name = runner_has("--method") ? runner_value("--method") : "forward";
    register_pal(PalImpl::create(log_to_stderr, __FILE__));
    runtime_init();
    open_libraries();
    if (arguments.threads) set_threads(arguments.threads);
    runner_record_runtime(nullptr, nullptr, 0);

    OpenModule &module = load(arguments, name);
    measure(module.loaded(name), arguments);
    if (module.event_tracer()) finish_trace(*module.event_tracer());
    // The accelerator's context is given back before the next round may start.
    module.unload_method(name);
    runner_record_done();
    return 0;
}
