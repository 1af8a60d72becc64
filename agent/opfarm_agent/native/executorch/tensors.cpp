#include "tensors.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>

#include <cstring>
#include <string>

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using namespace executorch::runtime;

namespace {

constexpr struct {
    ScalarType type;
    const char *dtype;
} DTYPES[] = {
    {ScalarType::Byte, "uint8"},    {ScalarType::Char, "int8"},     {ScalarType::Short, "int16"},
    {ScalarType::Int, "int32"},     {ScalarType::Long, "int64"},    {ScalarType::Half, "float16"},
    {ScalarType::Float, "float32"}, {ScalarType::Double, "float64"}, {ScalarType::Bool, "bool"},
    {ScalarType::QInt8, "int8"},    {ScalarType::QUInt8, "uint8"},  {ScalarType::QInt32, "int32"},
    {ScalarType::Bits16, "uint16"}, {ScalarType::UInt16, "uint16"}, {ScalarType::UInt32, "uint32"},
    {ScalarType::UInt64, "uint64"}, {ScalarType::BFloat16, "bfloat16"},
};

const char *dtype_of(ScalarType type) {
    for (const auto &row : DTYPES)
        if (row.type == type) return row.dtype;
    return nullptr;
}

// Where the element that is `index`th in C order lies in the tensor's memory, which may be channels-last.
char *element(const Tensor &tensor, size_t index) {
    size_t offset = 0;
    for (auto axis = tensor.dim(); axis-- > 0;) {
        offset += index % tensor.size(axis) * tensor.strides()[axis];
        index /= tensor.size(axis);
    }
    return tensor.mutable_data_ptr<char>() + offset * tensor.element_size();
}

// A tensor only points at its sizes, order and strides.
struct Layout {
    std::vector<TensorImpl::SizesType> sizes;
    std::vector<TensorImpl::DimOrderType> order;
    std::vector<TensorImpl::StridesType> strides;
};

Tensor input_tensor(const runner_input &input, const TensorInfo &info, Allocate allocate) {
    const char *dtype = dtype_of(info.scalar_type());
    if (!dtype || strcmp(dtype, input.dtype) != 0 || input.rank != info.sizes().size())
        runner_fail("input", "%s must be %s of rank %zu, not %s of rank %zu", input.name,
                    dtype ? dtype : "of a type that opfarm cannot make", info.sizes().size(), input.dtype, input.rank);
    auto *layout = new Layout{{input.shape, input.shape + input.rank},
                              {info.dim_order().begin(), info.dim_order().end()},
                              std::vector<TensorImpl::StridesType>(input.rank)};
    if (dim_order_to_stride(layout->sizes.data(), layout->order.data(), input.rank, layout->strides.data()) != Error::Ok)
        runner_fail("input", "the program gives %s an invalid order of dimensions", input.name);
    Tensor tensor(new TensorImpl(info.scalar_type(), input.rank, layout->sizes.data(), allocate(input.size_bytes),
                                 layout->order.data(), layout->strides.data()));
    const size_t width = tensor.element_size();
    for (size_t i = 0; i < input.count; i++)
        memcpy(element(tensor, i), static_cast<const char *>(input.data) + i * width, width);
    return tensor;
}

// ExecuTorch takes back only the value that it traced, and has no other call that tells it.
EValue traced_input(Method &method, size_t index) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return method.get_input(index);
#pragma GCC diagnostic pop
}

}  // namespace

std::vector<EValue> bind_inputs(Method &method, const runner_arguments &given, Allocate allocate) {
    const MethodMeta meta = method.method_meta();
    std::vector<EValue> values;
    size_t used = 0;
    for (size_t i = 0; i < method.inputs_size(); i++) {
        if (meta.input_tag(i).get() != Tag::Tensor)
            values.push_back(traced_input(method, i));
        else if (used == given.input_count)
            runner_fail("input", "the method takes more tensors than the %zu given", given.input_count);
        else
            values.emplace_back(input_tensor(given.inputs[used++], meta.input_tensor_meta(i).get(), allocate));
    }
    if (used != given.input_count)
        runner_fail("input", "the method takes %zu tensors, not %zu", used, given.input_count);
    return values;
}

void bind_outputs(Method &method, Allocate allocate) {
    const MethodMeta meta = method.method_meta();
    for (size_t i = 0; i < method.outputs_size(); i++) {
        if (!method.get_output(i).isTensor()) continue;
        const TensorInfo info = meta.output_tensor_meta(i).get();
        if (info.is_memory_planned()) continue;
        if (method.set_output_data_ptr(allocate(info.nbytes()), info.nbytes(), i) != Error::Ok)
            runner_fail("output", "the method refused memory for output %zu", i);
    }
}

void write_outputs(Method &method) {
    for (size_t i = 0; i < method.outputs_size(); i++) {
        if (!method.get_output(i).isTensor()) continue;
        const Tensor tensor = method.get_output(i).toTensor();
        const char *dtype = dtype_of(tensor.scalar_type());
        if (!dtype) continue;
        const size_t width = tensor.element_size();
        std::vector<char> bytes(tensor.nbytes() + 1);
        for (size_t k = 0; k < static_cast<size_t>(tensor.numel()); k++)
            memcpy(&bytes[k * width], element(tensor, k), width);
        const std::vector<int64_t> shape(tensor.sizes().begin(), tensor.sizes().end());
        const std::string name = "output_" + std::to_string(i);
        runner_write_output(i, name.c_str(), dtype, shape.data(), shape.size(), bytes.data(), tensor.nbytes());
    }
}
