/* Tensors into ONNX Runtime's values, and back. */
#include "api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRING_TYPE = 8, FIRST_PACKED_TYPE = 21, SEQUENCE_VALUE = 2, DEVICE_ALLOCATOR = 0, DEFAULT_MEMORY = 0 };

/* By ONNX element type. */
static const text DTYPES[] = {
    "", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16",
    "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "uint4", "int4", "float4_e2m1fn",
};

/* Each of these takes its values from the start of `tensor->data`, and moves that past them. */
static handle string_value(runner_input *tensor) {
    handle value;
    text *strings = runner_allocate(tensor->count, sizeof *strings);
    for (size_t i = 0; i < tensor->count; i++) {
        strings[i] = tensor->data;
        tensor->data = (char *)tensor->data + strlen(strings[i]) + 1;
    }
    CALL("input", CreateTensorAsOrtValue, ort.allocator, tensor->shape, tensor->rank, STRING_TYPE, &value);
    CALL("input", FillStringTensor, value, strings, tensor->count);
    free(strings);
    return value;
}

static handle tensor_value(runner_input *tensor) {
    int type = (int)LENGTH(DTYPES) - 1;
    while (type > 0 && strcmp(DTYPES[type], tensor->dtype) != 0) type--;
    if (type == STRING_TYPE) return string_value(tensor);
    static handle memory;
    handle value;
    if (!memory) CALL("input", CreateCpuMemoryInfo, DEVICE_ALLOCATOR, DEFAULT_MEMORY, &memory);
    CALL("input", CreateTensorWithDataAsOrtValue, memory, tensor->data, tensor->size_bytes, tensor->shape,
         tensor->rank, type, &value);
    tensor->data = (char *)tensor->data + tensor->size_bytes;
    return value;
}

handle ort_input_value(const runner_input *input) {
    runner_input tensor = *input;
    text colon = strchr(input->dtype, ':'); /* Only `sequence:DTYPE` has one. */
    if (!colon) return tensor_value(&tensor);
    size_t length = (size_t)input->shape[0];
    tensor.dtype = colon + 1;
    tensor.shape++;
    tensor.rank--;
    tensor.count /= length;
    tensor.size_bytes /= length;
    handle sequence, *tensors = runner_allocate(length, sizeof *tensors);
    for (size_t i = 0; i < length; i++) tensors[i] = tensor_value(&tensor);
    CALL("input", CreateValue, tensors, length, SEQUENCE_VALUE, &sequence);
    for (size_t i = 0; i < length; i++) ORT(ReleaseValue)(tensors[i]);
    free(tensors);
    return sequence;
}

static char *joined_strings(handle value, size_t count, size_t *size_bytes) {
    size_t total, length;
    CALL("output", GetStringTensorDataLength, value, &total);
    char *joined = runner_allocate(total + count, 1);
    *size_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        CALL("output", GetStringTensorElementLength, value, i, &length);
        char *next = joined + *size_bytes;
        CALL("output", GetStringTensorElement, value, length, i, next);
        next[length] = 0;
        *size_bytes += strlen(next) + 1;
    }
    return joined;
}

static void write_tensor(size_t index, text name, handle value, handle info, int type) {
    size_t rank, count = 1, size_bytes = 0;
    CALL("output", GetDimensionsCount, info, &rank);
    int64_t *shape = runner_allocate(rank, sizeof *shape);
    CALL("output", GetDimensions, info, shape, rank);
    for (size_t i = 0; i < rank; i++) count *= (size_t)shape[i];
    void *data = NULL;
    if (count > 0 && type == STRING_TYPE) {
        data = joined_strings(value, count, &size_bytes);
    } else if (count > 0) {
        CALL("output", GetTensorMutableData, value, &data);
        size_bytes = count * runner_dtype_bytes(DTYPES[type]);
    }
    runner_write_output(index, name, DTYPES[type], shape, rank, data, size_bytes);
    if (type == STRING_TYPE) free(data);
    free(shape);
}

void ort_write_value(size_t index, text name, handle value) {
    int present = 0, is_tensor = 0, type;
    if (value) CALL("output", HasValue, value, &present);
    if (present) CALL("output", IsTensor, value, &is_tensor);
    if (!is_tensor) {
        fprintf(stderr, "opfarm: output %s is not a tensor, so it is not written\n", name);
        return;
    }
    handle info;
    CALL("output", GetTensorTypeAndShape, value, &info);
    CALL("output", GetTensorElementType, info, &type);
    if (type < 1 || type >= FIRST_PACKED_TYPE) {
        fprintf(stderr, "opfarm: output %s has ONNX element type %d, so it is not written\n", name, type);
        return;
    }
    write_tensor(index, name, value, info, type);
}
