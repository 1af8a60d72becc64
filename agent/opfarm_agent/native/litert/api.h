/* The part of LiteRT's C interface that the runner calls, as of 2.1.6. Its packages carry no headers. */
#ifndef OPFARM_LITERT_API_H
#define OPFARM_LITERT_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LITERT_MAX_RANK = 8 };
enum { LITERT_CPU = 1, LITERT_GPU = 2 };
enum { LITERT_LOCK_READ = 0, LITERT_LOCK_WRITE = 1 };

typedef void *litert_handle;

typedef struct {
    unsigned rank : 7;
    unsigned has_strides : 1;
    int32_t dimensions[LITERT_MAX_RANK];
    uint32_t strides[LITERT_MAX_RANK];
} litert_layout;

typedef struct {
    int element_type;
    litert_layout layout;
} litert_tensor_type;

typedef struct {
    const char *tag;
    int type;
    uint64_t start_us;
    uint64_t elapsed_us;
    size_t memory[6];
    int64_t node;
    int64_t subgraph;
    int source;
} litert_event;

/* Each is exported as LiteRt<name> and returns a status, 0 for success. */
#define LITERT_FUNCTIONS(F)                                                                                            \
    F(CreateEnvironment, int, const void *, litert_handle *)                                                           \
    F(GetNumAccelerators, litert_handle, size_t *)                                                                     \
    F(GetAccelerator, litert_handle, size_t, litert_handle *)                                                          \
    F(GetAcceleratorHardwareSupport, litert_handle, int *)                                                             \
    F(CreateOptions, litert_handle *)                                                                                  \
    F(SetOptionsHardwareAccelerators, litert_handle, int)                                                              \
    F(CreateOpaqueOptions, const char *, void *, void (*)(void *), litert_handle *)                                    \
    F(AddOpaqueOptions, litert_handle, litert_handle)                                                                  \
    F(CreateModelFromFile, litert_handle, const char *, litert_handle *)                                               \
    F(GetModelSignature, litert_handle, size_t, litert_handle *)                                                       \
    F(GetSignatureSubgraph, litert_handle, litert_handle *)                                                            \
    F(GetNumSubgraphInputs, litert_handle, size_t *)                                                                   \
    F(GetNumSubgraphOutputs, litert_handle, size_t *)                                                                  \
    F(GetSubgraphInput, litert_handle, size_t, litert_handle *)                                                        \
    F(GetSubgraphOutput, litert_handle, size_t, litert_handle *)                                                       \
    F(GetTensorName, litert_handle, const char **)                                                                     \
    F(GetRankedTensorType, litert_handle, litert_tensor_type *)                                                        \
    F(CreateCompiledModel, litert_handle, litert_handle, litert_handle, litert_handle *)                               \
    F(CompiledModelResizeInputTensor, litert_handle, size_t, size_t, const int *, size_t)                              \
    F(GetCompiledModelOutputTensorLayouts, litert_handle, size_t, size_t, litert_layout *, bool)                       \
    F(GetCompiledModelInputBufferRequirements, litert_handle, size_t, size_t, litert_handle *)                         \
    F(GetCompiledModelOutputBufferRequirements, litert_handle, size_t, size_t, litert_handle *)                        \
    F(CreateManagedTensorBufferFromRequirements, litert_handle, const litert_tensor_type *, litert_handle,             \
      litert_handle *)                                                                                                 \
    F(GetTensorBufferPackedSize, litert_handle, size_t *)                                                              \
    F(LockTensorBuffer, litert_handle, void **, int)                                                                   \
    F(UnlockTensorBuffer, litert_handle)                                                                               \
    F(RunCompiledModel, litert_handle, size_t, size_t, litert_handle *, size_t, litert_handle *)                       \
    F(CompiledModelGetProfiler, litert_handle, litert_handle *)                                                        \
    F(StartProfiler, litert_handle)                                                                                    \
    F(GetNumProfilerEvents, litert_handle, int *)                                                                      \
    F(GetProfilerEvents, litert_handle, int, litert_event *)

#endif
