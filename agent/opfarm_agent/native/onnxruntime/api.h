/* ONNX Runtime's C API: a table of functions that only ever grows, so a slot's number is its name. */
#ifndef OPFARM_ONNXRUNTIME_API_H
#define OPFARM_ONNXRUNTIME_API_H

#include "../runner_core.h"

#define OLDEST_API 15
#define PLUGIN_API 22
#define PLACEMENT_API 24

typedef void *handle;
typedef void *status; /* NULL on success */
typedef const char *text;
typedef void ort_logger(void *, int severity, text category, text id, text location, text message);

/* Each function's slot, result, name and arguments. */
#define ORT_FUNCTIONS(F)                                                                                    \
    F(2, text, GetErrorMessage, status)                                                                     \
    F(4, status, CreateEnvWithCustomLogger, ort_logger *, void *, int, text, handle *)                      \
    F(7, status, CreateSession, handle, text, handle, handle *)                                             \
    F(9, status, Run, handle, handle, const text *, const handle *, size_t, const text *, size_t, handle *) \
    F(10, status, CreateSessionOptions, handle *)                                                           \
    F(14, status, EnableProfiling, handle, text)                                                            \
    F(22, status, SetSessionLogSeverityLevel, handle, int)                                                  \
    F(23, status, SetSessionGraphOptimizationLevel, handle, int)                                            \
    F(24, status, SetIntraOpNumThreads, handle, int)                                                        \
    F(31, status, SessionGetOutputCount, handle, size_t *)                                                  \
    F(37, status, SessionGetOutputName, handle, size_t, handle, text *)                                     \
    F(48, status, CreateTensorAsOrtValue, handle, const int64_t *, size_t, int, handle *)                   \
    F(49, status, CreateTensorWithDataAsOrtValue, handle, void *, size_t, const int64_t *, size_t, int,     \
      handle *)                                                                                             \
    F(50, status, IsTensor, handle, int *)                                                                  \
    F(51, status, GetTensorMutableData, handle, void **)                                                    \
    F(52, status, FillStringTensor, handle, const text *, size_t)                                           \
    F(53, status, GetStringTensorDataLength, handle, size_t *)                                              \
    F(60, status, GetTensorElementType, handle, int *)                                                      \
    F(61, status, GetDimensionsCount, handle, size_t *)                                                     \
    F(62, status, GetDimensions, handle, int64_t *, size_t)                                                 \
    F(65, status, GetTensorTypeAndShape, handle, handle *)                                                  \
    F(69, status, CreateCpuMemoryInfo, int, int, handle *)                                                  \
    F(78, status, GetAllocatorWithDefaultOptions, handle *)                                                 \
    F(82, status, CreateValue, const handle *, size_t, int, handle *)                                       \
    F(95, void, ReleaseSession, handle)                                                                     \
    F(96, void, ReleaseValue, handle)                                                                       \
    F(99, void, ReleaseTensorTypeAndShapeInfo, handle)                                                      \
    F(110, status, SessionEndProfiling, handle, handle, text *)                                             \
    F(124, status, AddFreeDimensionOverrideByName, handle, text, int64_t)                                   \
    F(127, status, GetStringTensorElementLength, handle, size_t, size_t *)                                  \
    F(128, status, GetStringTensorElement, handle, size_t, size_t, void *)                                  \
    F(130, status, AddSessionConfigEntry, handle, text, text)                                               \
    F(170, status, SessionOptionsAppendExecutionProvider_TensorRT_V2, handle, handle)                       \
    F(171, status, CreateTensorRTProviderOptions, handle *)                                                 \
    F(172, status, UpdateTensorRTProviderOptions, handle, const text *, const text *, size_t)               \
    F(192, status, HasValue, handle, int *)                                                                 \
    F(204, status, SessionOptionsAppendExecutionProvider_CUDA_V2, handle, handle)                           \
    F(205, status, CreateCUDAProviderOptions, handle *)                                                     \
    F(206, status, UpdateCUDAProviderOptions, handle, const text *, const text *, size_t)                   \
    F(216, status, SessionOptionsAppendExecutionProvider, handle, text, const text *, const text *, size_t) \
    F(220, status, SessionOptionsAppendExecutionProvider_CANN, handle, handle)                              \
    F(221, status, CreateCANNProviderOptions, handle *)                                                     \
    F(222, status, UpdateCANNProviderOptions, handle, const text *, const text *, size_t)                   \
    F(239, status, SessionOptionsAppendExecutionProvider_Dnnl, handle, handle)                              \
    F(240, status, CreateDnnlProviderOptions, handle *)                                                     \
    F(241, status, UpdateDnnlProviderOptions, handle, const text *, const text *, size_t)                   \
    F(301, status, RegisterExecutionProviderLibrary, handle, text, text)                                    \
    F(303, status, GetEpDevices, handle, const handle **, size_t *)                                         \
    F(304, status, SessionOptionsAppendExecutionProvider_V2, handle, handle, const handle *, size_t,        \
      const text *, const text *, size_t)                                                                   \
    F(312, text, EpDevice_EpName, handle)                                                                   \
    F(407, status, Session_GetEpGraphAssignmentInfo, handle, const handle **, size_t *)                     \
    F(408, status, EpAssignedSubgraph_GetEpName, handle, text *)                                            \
    F(409, status, EpAssignedSubgraph_GetNodes, handle, const handle **, size_t *)                          \
    F(410, status, EpAssignedNode_GetName, handle, text *)                                                  \
    F(412, status, EpAssignedNode_GetOperatorType, handle, text *)

#define ORT_DECLARE(slot, result, name, ...) \
    enum { name##_slot = slot };             \
    typedef result name##_type(__VA_ARGS__);
ORT_FUNCTIONS(ORT_DECLARE)

typedef void any_function(void);

extern struct ort_library {
    void *library;
    text release;
    int version;
    any_function *const *table;
    handle env, allocator;
} ort;

#define ORT(name) ((name##_type *)ort.table[name##_slot])
#define CALL(stage, name, ...) ort_check(stage, ORT(name)(__VA_ARGS__))

/* Tries each --require, loads the runtime, and fills in `ort`. */
void ort_open(text path, int log_severity);
void ort_check(text stage, status result);

void ort_append_provider(handle session_options);

handle ort_input_value(const runner_input *input);
void ort_write_value(size_t index, text name, handle value);

void ort_generate(handle session, const runner_workload *work);

#endif
