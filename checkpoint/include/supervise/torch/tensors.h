// Part of supervise/torch.h: tensors in and out of a State.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/types.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "supervise/state.h"

namespace supervise::detail {

/// By LibTorch's names, since older versions lack some of the enumerators.
inline constexpr std::array<std::pair<std::string_view, DType>, 21> torch_types{{
    {"Float", DType::float32},
    {"BFloat16", DType::bfloat16},
    {"Half", DType::float16},
    {"Double", DType::float64},
    {"Long", DType::int64},
    {"Int", DType::int32},
    {"Short", DType::int16},
    {"Char", DType::int8},
    {"Byte", DType::uint8},
    {"UInt16", DType::uint16},
    {"UInt32", DType::uint32},
    {"UInt64", DType::uint64},
    {"Bool", DType::boolean},
    {"ComplexHalf", DType::complex32},
    {"ComplexFloat", DType::complex64},
    {"ComplexDouble", DType::complex128},
    {"Float8_e4m3fn", DType::float8_e4m3fn},
    {"Float8_e4m3fnuz", DType::float8_e4m3fnuz},
    {"Float8_e5m2", DType::float8_e5m2},
    {"Float8_e5m2fnuz", DType::float8_e5m2fnuz},
    {"Float8_e8m0fnu", DType::float8_e8m0fnu},
}};

inline std::optional<DType> find_dtype(torch::ScalarType type) {
  const std::string_view name = c10::toString(type);
  const auto* found =
      std::find_if(torch_types.begin(), torch_types.end(), [&](const auto& row) { return row.first == name; });
  return found == torch_types.end() ? std::nullopt : std::optional(found->second);
}

inline torch::ScalarType scalar_type(DType dtype) {
  for (int index = 0; index < static_cast<int>(torch::ScalarType::Undefined); ++index) {
    if (find_dtype(static_cast<torch::ScalarType>(index)) == dtype) return static_cast<torch::ScalarType>(index);
  }
  throw StateMismatch("this LibTorch has no " + std::string(to_string(dtype)));
}

/// The handle of a stream. Older versions do not give it, so the stream is waited for and the default one is used.
void* native_stream(const auto& stream) {
  if constexpr (requires { stream.native_handle(); }) {
    return stream.native_handle();
  } else {
    stream.synchronize();
    return nullptr;
  }
}

/// Whether a view can describe the tensor where it is. Any other goes through a copy on the host.
inline bool is_viewable(const torch::Tensor& tensor) {
  const bool on_cuda = tensor.is_cuda() && !at::detail::getCUDAHooks().hasROCM() && tensor.is_contiguous();
  return (tensor.is_cpu() || on_cuda) && !tensor.is_conj() && !tensor.is_neg();
}

inline DType dtype_of(const std::string& name, const torch::Tensor& tensor) {
  const auto dtype = find_dtype(tensor.scalar_type());
  if (!dtype || tensor.layout() != torch::kStrided) {
    throw std::invalid_argument("cannot checkpoint '" + name + "', which is a " + tensor.toString());
  }
  return *dtype;
}

/// The view keeps the tensor alive.
template <typename View>
View view_of(const std::string& name, const torch::Tensor& tensor) {
  const DType dtype = dtype_of(name, tensor);
  View view{tensor.data_ptr(), dtype, tensor.sizes().vec(), tensor.strides().vec(),
            std::make_shared<torch::Tensor>(tensor)};
  if (tensor.is_cuda()) {
    const c10::Stream stream = c10::impl::getDeviceGuardImpl(torch::kCUDA)->getStream(tensor.device());
    view.cuda = CudaMemory{static_cast<int>(tensor.get_device()), native_stream(stream)};
  }
  return view;
}

/// An undefined tensor is left out.
inline void save_tensor(StateWriter& out, const std::string& name, const torch::Tensor& tensor, Scope scope,
                        Values values) {
  if (!tensor.defined()) return;
  if (is_viewable(tensor)) return out.tensor(name, view_of<TensorView>(name, tensor), scope, values);
  const auto copy_to_host = [=] {
    return view_of<TensorView>(name, tensor.detach().cpu().resolve_conj().resolve_neg());
  };
  out.tensor_on_demand(name, {dtype_of(name, tensor), tensor.sizes().vec()}, copy_to_host, scope, values);
}

/// In place, so that whatever else refers to the tensor sees the values.
inline void load_tensor(StateReader& in, const std::string& name, const torch::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (is_viewable(tensor)) return in.tensor(name, view_of<MutableTensorView>(name, tensor));
  const torch::Tensor host = torch::empty(tensor.sizes(), tensor.scalar_type());
  in.tensor(name, view_of<MutableTensorView>(name, host));
  tensor.detach().copy_(host);
}

/// Makes the tensor what was saved: undefined if nothing was.
inline void load_or_create(StateReader& in, const std::string& name, torch::Tensor& tensor, torch::Device device) {
  if (!in.has(name)) {
    tensor = torch::Tensor();
    return;
  }
  const TensorInfo saved = in.describe(name);
  const torch::ScalarType type = scalar_type(saved.dtype);
  if (!tensor.defined() || tensor.scalar_type() != type || tensor.sizes().vec() != saved.shape) {
    tensor = torch::empty(saved.shape, torch::dtype(type).device(device));
  }
  load_tensor(in, name, tensor);
}

/// Notes the device of a tensor that may not exist yet when it is loaded. Ranks differ in that, whatever its scope.
inline void save_device(StateWriter& out, const torch::Tensor& tensor) {
  if (tensor.defined() && !tensor.is_cpu()) out.bytes("device", tensor.device().str(), Scope::resizable);
}

/// The tensor's own device, else the one that it was saved from.
inline torch::Device load_device(StateReader& in, const torch::Tensor& tensor) {
  const torch::Device saved(in.has("device") ? in.bytes("device") : "cpu");
  if (tensor.defined()) return tensor.device();
  // On another number of ranks the index is rank 0's, so the current device of that type is the better choice.
  return in.resized() ? torch::Device(saved.type()) : saved;
}

}  // namespace supervise::detail
