// Runs a .tflite model through Arm NN's TensorFlow Lite parser. See docs/armnn.md.
#include <armnn/ArmNN.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "../runner.h"

#if ARMNN_MAJOR_VERSION < 33
#error "opfarm needs Arm NN 23.08 or later"
#endif

namespace {

const runner_flag FLAGS[] = {
    {"--backend", 1}, {"--backends-folder", 1}, {"--fast-math", 0}, {"--fp16", 0}, {nullptr, 0},
};
constexpr size_t SUBGRAPH = 0;

struct Output {
    std::string name;
    armnn::TensorInfo info;
    std::vector<char> data;
};

struct Session {
    armnn::IRuntime *runtime = nullptr;
    armnn::NetworkId network = 0;
    armnn::InputTensors input_tensors;
    armnn::OutputTensors output_tensors;
    std::deque<Output> outputs; // Never moved, since output_tensors points into them.
};

// Arm NN reports failures by throwing, which must not unwind through the C core.
template <typename Step> auto in_stage(const char *stage, Step step) {
    try {
        return step();
    } catch (const std::exception &error) {
        runner_fail(stage, "%s", error.what());
    }
}

template <typename Print> void write_text(const char *path, Print print) {
    std::ofstream file(path);
    in_stage("output", [&] { print(file); });
    file.close();
    if (!file) runner_fail("output", "cannot write %s", path);
}

const char *dtype_of(armnn::DataType type) {
    using armnn::DataType;
    switch (type) {
    case DataType::Float32: return "float32";
    case DataType::Float16: return "float16";
    case DataType::BFloat16: return "bfloat16";
    case DataType::QAsymmU8: return "uint8";
    case DataType::QAsymmS8:
    case DataType::QSymmS8: return "int8";
    case DataType::QSymmS16: return "int16";
    case DataType::Signed32: return "int32";
    case DataType::Signed64: return "int64";
    case DataType::Boolean: return "bool";
    default: runner_fail("output", "an output has the unknown data type %d", static_cast<int>(type));
    }
}

armnn::IRuntime *open_runtime(const runner_arguments &arguments, const armnn::BackendId &backend) {
    // Why a layer was refused is told only in a warning.
    armnn::ConfigureLogging(true, false, armnn::LogSeverity::Warning);
    armnn::IRuntime::CreationOptions options;
    if (const char *folder = runner_value("--backends-folder")) options.m_DynamicBackendsPath = folder;
    // Without this the OpenCL queue keeps no times, and every GPU kernel timer reads zero.
    options.m_EnableGpuProfiling = arguments.profile;
    armnn::IRuntime *runtime = armnn::IRuntime::CreateRaw(options);
    runner_record_runtime(armnn::GetVersion().c_str(), nullptr, 0);

    const armnn::BackendIdSet &available = runtime->GetDeviceSpec().GetSupportedBackends();
    if (!available.count(backend)) {
        std::string names;
        for (const armnn::BackendId &id : available) names += (names.empty() ? "" : ", ") + id.Get();
        runner_fail("provider", "Arm NN has no %s backend here; it has: %s", backend.Get().c_str(),
                    names.empty() ? "none" : names.c_str());
    }
    return runtime;
}

armnn::IOptimizedNetworkPtr optimize(const armnn::INetwork &network, const armnn::IRuntime &runtime,
                                     const runner_arguments &arguments, const armnn::BackendId &backend) {
    std::vector<armnn::BackendId> preferences{backend};
    if (backend != armnn::Compute::CpuRef) preferences.emplace_back(armnn::Compute::CpuRef);
    armnn::OptimizerOptionsOpaque options;
    options.SetProfilingEnabled(arguments.profile);
    options.SetReduceFp32ToFp16(runner_has("--fp16"));
    // CpuRef cannot load a network that has any option under its name.
    if (runner_has("--fast-math") && backend != armnn::Compute::CpuRef)
        options.AddModelOption(armnn::BackendOptions(backend, {{"FastMathEnabled", true}}));
    const auto threads = static_cast<unsigned>(arguments.threads);
    if (threads) options.AddModelOption(armnn::BackendOptions("CpuAcc", {{"NumberOfThreads", threads}}));
    return armnn::Optimize(network, preferences, runtime.GetDeviceSpec(), options);
}

void load(Session &session, armnnTfLiteParser::ITfLiteParser &parser, const runner_arguments &arguments,
          const armnn::BackendId &backend) {
    const int64_t start_ns = runner_now_ns();
    armnn::INetworkPtr network = parser.CreateNetworkFromBinaryFile(arguments.model);
    armnn::IOptimizedNetworkPtr optimized = optimize(*network, *session.runtime, arguments, backend);
    const int64_t optimized_ns = runner_now_ns();

    // The only public account of each layer's backend. Writing it is not part of loading.
    write_text("graph.dot", [&](std::ostream &file) { optimized->SerializeToDot(file); });

    const int64_t resumed_ns = runner_now_ns();
    using Details = armnn::ProfilingDetailsMethod;
    const armnn::INetworkProperties properties(false, armnn::MemorySource::Undefined, armnn::MemorySource::Undefined,
                                               arguments.profile,
                                               arguments.profile ? Details::DetailsWithEvents : Details::Undefined);
    std::string error;
    if (session.runtime->LoadNetwork(session.network, std::move(optimized), error, properties) !=
        armnn::Status::Success)
        runner_fail("load", "%s", error.c_str());
    runner_record_loaded(optimized_ns - start_ns + runner_now_ns() - resumed_ns);
}

void bind_inputs(Session &session, const armnnTfLiteParser::ITfLiteParser &parser, const runner_arguments &arguments) {
    const std::vector<std::string> names = parser.GetSubgraphInputTensorNames(SUBGRAPH);
    if (names.size() != arguments.input_count)
        runner_fail("input", "the model takes %zu inputs, not %zu", names.size(), arguments.input_count);
    for (size_t i = 0; i < names.size(); i++) {
        const runner_input &input = arguments.inputs[i];
        const armnn::LayerBindingId id = parser.GetNetworkInputBindingInfo(SUBGRAPH, names[i]).first;
        armnn::TensorInfo info = session.runtime->GetInputTensorInfo(session.network, id);
        if (info.GetNumBytes() != input.size_bytes)
            runner_fail("input", "%s has %zu bytes, but the model takes %u", input.name, input.size_bytes,
                        info.GetNumBytes());
        info.SetConstant(true);
        session.input_tensors.emplace_back(id, armnn::ConstTensor(info, input.data));
    }
}

void bind_outputs(Session &session, const armnnTfLiteParser::ITfLiteParser &parser) {
    for (const std::string &name : parser.GetSubgraphOutputTensorNames(SUBGRAPH)) {
        const armnn::LayerBindingId id = parser.GetNetworkOutputBindingInfo(SUBGRAPH, name).first;
        const armnn::TensorInfo info = session.runtime->GetOutputTensorInfo(session.network, id);
        session.outputs.push_back({name, info, std::vector<char>(info.GetNumBytes())});
        session.output_tensors.emplace_back(id, armnn::Tensor(info, session.outputs.back().data.data()));
    }
}

void infer(void *state) {
    Session &session = *static_cast<Session *>(state);
    const armnn::Status status = in_stage("run", [&] {
        return session.runtime->EnqueueWorkload(session.network, session.input_tensors, session.output_tensors);
    });
    if (status != armnn::Status::Success) runner_fail("run", "Arm NN could not execute the network");
}

void write_outputs(void *state) {
    size_t index = 0;
    for (const Output &output : static_cast<Session *>(state)->outputs) {
        std::vector<int64_t> shape;
        for (unsigned axis = 0; axis < output.info.GetNumDimensions(); axis++)
            shape.push_back(output.info.GetShape()[axis]);
        runner_write_output(index++, output.name.c_str(), dtype_of(output.info.GetDataType()), shape.data(),
                            shape.size(), output.data.data(), output.data.size());
    }
}

} // namespace

int main(int argc, char **argv) {
    const runner_arguments &arguments = *runner_start("opfarm-armnn-runner", argc, argv, FLAGS);
    if (!runner_has("--backend")) runner_fail("usage", "--backend is required");
    const armnn::BackendId backend(runner_value("--backend"));
    std::cout << std::unitbuf; // Arm NN logs there, and a failure exits without flushing.

    Session session;
    session.runtime = in_stage("library", [&] { return open_runtime(arguments, backend); });
    armnnTfLiteParser::ITfLiteParser::TfLiteParserOptions parsing;
    parsing.m_InferAndValidate = true; // Converters leave the shapes of some tensors out.
    const auto parser = armnnTfLiteParser::ITfLiteParser::Create(parsing);
    in_stage("load", [&] { load(session, *parser, arguments, backend); });
    in_stage("input", [&] { bind_inputs(session, *parser, arguments); });
    in_stage("output", [&] { bind_outputs(session, *parser); });

    const runner_steps steps{&session, nullptr, infer, write_outputs, nullptr};
    runner_measure(&steps);
    if (arguments.profile)
        write_text("profile.json",
                   [&](std::ostream &file) { session.runtime->GetProfiler(session.network)->Print(file); });
    runner_record_done();
    // A profiler that is destroyed prints itself again, into the log.
    std::fflush(nullptr);
    std::_Exit(0);
}
