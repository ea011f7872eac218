#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "checkpoint/state/dtype.h"
#include "supervisor/worker/c/border.h"

struct supervise_writer {  // NOLINT(readability-identifier-naming)
  supervise::StateWriter& out;
  std::shared_ptr<const void> owner = {};
};

struct supervise_reader {  // NOLINT(readability-identifier-naming)
  supervise::StateReader& in;
  std::vector<std::string> names;
  std::exception_ptr thrown = {};
  // What the last call has returned pointers into.
  std::string text = {};
  std::vector<std::int64_t> shape = {};

  supervise_status guarded(const auto& action) noexcept {
    try {
      action();
      return SUPERVISE_OK;
    } catch (const std::exception&) {
      thrown = std::current_exception();
      return supervise::c::current_status();
    }
  }
};

namespace supervise::c {
namespace {

DType dtype_named(const std::string& name) {
  for (int number = 0; number <= static_cast<int>(checkpoint::last_dtype); ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw std::invalid_argument("there is no element type '" + name + "'");
}

Scope scope_of(supervise_scope scope) {
  switch (scope) {
    case SUPERVISE_REPLICATED:
      return Scope::replicated;
    case SUPERVISE_PER_RANK:
      return Scope::per_rank;
    case SUPERVISE_RESIZABLE:
      return Scope::resizable;
  }
  throw std::invalid_argument("there is no scope " + std::to_string(scope));
}

Values values_of(bool finite) { return finite ? Values::finite : Values::any; }

template <typename View>
View view_of(const supervise_tensor& tensor, std::shared_ptr<const void> owner = {}) {
  View view{tensor.data, dtype_named(text_or_empty(tensor.dtype)), {tensor.shape, tensor.shape + tensor.dimensions}};
  if (tensor.strides != nullptr) view.strides.assign(tensor.strides, tensor.strides + tensor.dimensions);
  if (tensor.is_cuda) view.cuda = CudaMemory{tensor.cuda_device, tensor.cuda_stream};
  view.owner = std::move(owner);
  return view;
}

Shard shard_of(const supervise_shard& shard, std::size_t dimensions) {
  return {{shard.whole, shard.whole + dimensions},
          {shard.offset, shard.offset + dimensions},
          shard.replicas,
          shard.replica};
}

}  // namespace

void read_with(StateReader& in, const std::function<void(supervise_reader*)>& load) {
  supervise_reader reader{in, in.names()};
  try {
    load(&reader);
  } catch (const CallbackFailed&) {
    if (reader.thrown) std::rethrow_exception(reader.thrown);
    throw;
  }
}

void write_with(StateWriter& out, supervise_save save, void* context) {
  supervise_writer writer{out};
  call_back(save, context, &writer);
}

State state_of(supervise_save save, supervise_load load, void* context) {
  if (save == nullptr || load == nullptr) return {};
  return {[=](StateWriter& out) { write_with(out, save, context); },
          [=](StateReader& in) { read_with(in, [=](supervise_reader* reader) { call_back(load, context, reader); }); }};
}

}  // namespace supervise::c

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

supervise_status supervise_write_tensor(supervise_writer* out, const char* name, size_t name_size,
                                        const supervise_tensor* tensor, supervise_scope scope, bool finite) {
  return guarded([&] {
    out->out.tensor({name, name_size}, view_of<supervise::TensorView>(*tensor, out->owner), scope_of(scope),
                    values_of(finite));
  });
}

supervise_status supervise_write_tensors(supervise_writer* out, const supervise_named_tensor* tensors, size_t count) {
  for (const auto& [name, name_size, tensor, scope, finite] : std::span(tensors, count)) {
    if (const auto status = supervise_write_tensor(out, name, name_size, &tensor, scope, finite);
        status != SUPERVISE_OK)
      return status;
  }
  return SUPERVISE_OK;
}

supervise_status supervise_write_tensor_on_demand(supervise_writer* out, const char* name, size_t name_size,
                                                  const supervise_tensor* tensor, supervise_fetch fetch, void* context,
                                                  supervise_scope scope, bool finite) {
  return guarded([&] {
    const auto described = view_of<supervise::TensorView>(*tensor);
    const auto fetch_view = [fetch, context, owner = out->owner] {
      supervise_tensor fetched{};
      call_back(fetch, context, &fetched);
      return view_of<supervise::TensorView>(fetched, owner);
    };
    out->out.tensor_on_demand({name, name_size}, {described.dtype, described.shape}, fetch_view, scope_of(scope),
                              values_of(finite));
  });
}

supervise_status supervise_write_shard(supervise_writer* out, const char* name, size_t name_size,
                                       const supervise_tensor* tensor, const supervise_shard* shard, bool finite) {
  return guarded([&] {
    out->out.shard({name, name_size}, view_of<supervise::TensorView>(*tensor, out->owner),
                   shard_of(*shard, tensor->dimensions), values_of(finite));
  });
}

supervise_status supervise_write_integer(supervise_writer* out, const char* name, size_t name_size, int64_t value,
                                         supervise_scope scope) {
  return guarded([&] { out->out.integer({name, name_size}, value, scope_of(scope)); });
}

supervise_status supervise_write_real(supervise_writer* out, const char* name, size_t name_size, double value,
                                      supervise_scope scope) {
  return guarded([&] { out->out.real({name, name_size}, value, scope_of(scope)); });
}

supervise_status supervise_write_bytes(supervise_writer* out, const char* name, size_t name_size, const char* bytes,
                                       size_t size, supervise_scope scope) {
  return guarded([&] { out->out.bytes({name, name_size}, {bytes, size}, scope_of(scope)); });
}

supervise_status supervise_write_hold(supervise_writer* out, void (*release)(void* context), void* context) {
  // An earlier hold lasts as long as this one.
  return guarded([&] {
    out->owner = std::shared_ptr<const void>(out, [=, earlier = out->owner](const void*) { release(context); });
  });
}

int supervise_read_rank(const supervise_reader* in) { return in->in.rank(); }
bool supervise_read_resized(const supervise_reader* in) { return in->in.resized(); }
size_t supervise_read_count(const supervise_reader* in) { return in->names.size(); }

const char* supervise_read_name(const supervise_reader* in, size_t index, size_t* name_size) {
  if (index >= in->names.size()) return nullptr;
  *name_size = in->names[index].size();
  return in->names[index].c_str();
}

bool supervise_read_has(const supervise_reader* in, const char* name, size_t name_size) {
  return in->in.has({name, name_size});
}

supervise_status supervise_read_describe(supervise_reader* in, const char* name, size_t name_size,
                                         supervise_tensor* tensor) {
  return in->guarded([&] {
    supervise::TensorInfo info = in->in.describe({name, name_size});
    in->text = to_string(info.dtype);
    in->shape = std::move(info.shape);
    *tensor = {.dtype = in->text.c_str(), .dimensions = in->shape.size(), .shape = in->shape.data()};
  });
}

supervise_status supervise_read_tensor(supervise_reader* in, const char* name, size_t name_size,
                                       const supervise_tensor* into) {
  return in->guarded([&] { in->in.tensor({name, name_size}, view_of<supervise::MutableTensorView>(*into)); });
}

supervise_status supervise_read_shard(supervise_reader* in, const char* name, size_t name_size,
                                      const supervise_tensor* into, const supervise_shard* shard) {
  return in->guarded([&] {
    in->in.shard({name, name_size}, view_of<supervise::MutableTensorView>(*into), shard_of(*shard, into->dimensions));
  });
}

supervise_status supervise_read_is_sharded(supervise_reader* in, const char* name, size_t name_size, bool* sharded) {
  return in->guarded([&] { *sharded = in->in.is_sharded({name, name_size}); });
}

supervise_status supervise_read_integer(supervise_reader* in, const char* name, size_t name_size, int64_t* value) {
  return in->guarded([&] { *value = in->in.integer({name, name_size}); });
}

supervise_status supervise_read_real(supervise_reader* in, const char* name, size_t name_size, double* value) {
  return in->guarded([&] { *value = in->in.real({name, name_size}); });
}

supervise_status supervise_read_bytes(supervise_reader* in, const char* name, size_t name_size, const char** bytes,
                                      size_t* size) {
  return in->guarded([&] {
    in->text = in->in.bytes({name, name_size});
    *bytes = in->text.data();
    *size = in->text.size();
  });
}

supervise_status supervise_read_skip(supervise_reader* in, const char* name, size_t name_size) {
  return in->guarded([&] { in->in.skip({name, name_size}); });
}

void supervise_read_mismatch(supervise_reader* in, const char* message) {
  if (!in->thrown) in->thrown = std::make_exception_ptr(supervise::StateMismatch(text_or_empty(message)));
}
