// StateWriter and StateReader for Python, which describes a tensor by its address so that no framework is linked.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <utility>

#include "checkpoint/state/dtype.h"
#include "supervisor/python/native/bindings.h"

namespace supervise::python {
namespace {

DType dtype_named(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(checkpoint::last_dtype); ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw std::invalid_argument("there is no element type " + std::string(name));
}

/// From a supervise._state.arrays.Memory.
template <typename View>
View view_of(const nb::tuple& memory) {
  const auto pointer = [](std::uintptr_t address) {
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  };
  View view{pointer(nb::cast<std::uintptr_t>(memory[1])), dtype_named(nb::cast<std::string>(memory[2])),
            nb::cast<std::vector<std::int64_t>>(memory[3]), nb::cast<std::vector<std::int64_t>>(memory[4])};
  if (const auto cuda = nb::cast<std::optional<std::pair<int, std::uintptr_t>>>(memory[5])) {
    view.cuda = CudaMemory{cuda->first, pointer(cuda->second)};
  }
  return view;
}

struct Writer {
  StateWriter* out;
  /// One list holds all the tensors, so that letting go of them takes the GIL once.
  SharedReference owners = share_reference(nb::list());

  void tensor(std::string_view name, const nb::tuple& memory, Scope scope, bool finite) const {
    auto view = view_of<TensorView>(memory);
    nb::borrow<nb::list>(*owners).append(memory);
    view.owner = owners;
    out->tensor(name, std::move(view), scope, finite ? Values::finite : Values::any);
  }

  void tensor_on_demand(std::string_view name, std::string_view dtype, std::vector<std::int64_t> shape,
                        nb::object fetch, Scope scope, bool finite) const {
    const auto fetch_view = [held = share_reference(std::move(fetch)), list = owners] {
      const nb::gil_scoped_acquire gil;
      const auto memory = nb::cast<nb::tuple>((*held)());
      nb::borrow<nb::list>(*list).append(memory);
      auto view = view_of<TensorView>(memory);
      view.owner = list;
      return view;
    };
    out->tensor_on_demand(name, {dtype_named(dtype), std::move(shape)}, fetch_view, scope,
                          finite ? Values::finite : Values::any);
  }
};

std::string from_python(const nb::str& name) {
  const auto bytes = nb::cast<nb::bytes>(name.attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

struct Reader {
  StateReader* in;
  std::exception_ptr thrown = {};

  auto guarded(const auto& action) {
    try {
      return action();
    } catch (...) {
      thrown = std::current_exception();
      throw;
    }
  }

  std::pair<std::string_view, std::vector<std::int64_t>> describe(const nb::str& name) {
    const TensorInfo info = guarded([&] { return in->describe(from_python(name)); });
    return {to_string(info.dtype), info.shape};
  }

  [[nodiscard]] nb::list names() const {
    nb::list all;
    for (const std::string& name : in->names()) all.append(to_python(name));
    return all;
  }

  void tensor(const nb::str& text, const nb::tuple& memory) {
    const std::string name = from_python(text);
    const auto view = view_of<MutableTensorView>(memory);
    const nb::gil_scoped_release unlocked;
    guarded([&] { in->tensor(name, view); });
  }

  nb::bytes bytes(std::string_view name) {
    const std::string value = guarded([&] { return in->bytes(name); });
    return nb::bytes(value.data(), value.size());
  }
};

}  // namespace

SharedReference share_reference(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

nb::object to_python(std::string_view name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape");
}

void read_with(StateReader& in, nb::handle load) {
  const nb::object reader = nb::cast(Reader{&in});
  try {
    load(reader);
  } catch (const nb::python_error& error) {
    if (const auto thrown = nb::cast<Reader&>(reader).thrown) std::rethrow_exception(thrown);
    rethrow_mismatch(error);
    throw;
  }
}

State state_of(nb::object save, nb::object load) {
  return {[save = share_reference(std::move(save))](StateWriter& out) {
            const nb::gil_scoped_acquire gil;
            (*save)(Writer{&out});
          },
          [load = share_reference(std::move(load))](StateReader& in) {
            const nb::gil_scoped_acquire gil;
            read_with(in, *load);
          }};
}

void bind_state(nb::module_& module) {
  nb::enum_<Scope>(module, "Scope")
      .value("REPLICATED", Scope::replicated)
      .value("PER_RANK", Scope::per_rank)
      .value("RESIZABLE", Scope::resizable);

  nb::class_<Writer>(module, "Writer")
      .def("tensor", &Writer::tensor)
      .def("tensor_on_demand", &Writer::tensor_on_demand)
      .def("bytes", [](const Writer& self, std::string_view name, const nb::bytes& value, Scope scope) {
        self.out->bytes(name, {value.c_str(), value.size()}, scope);
      });

  nb::class_<Reader>(module, "Reader")
      .def("names", &Reader::names)
      .def("has", [](const Reader& self, std::string_view name) { return self.in->has(name); })
      .def("describe", &Reader::describe)
      .def("tensor", &Reader::tensor)
      .def("bytes", &Reader::bytes)
      .def_prop_ro("rank", [](const Reader& self) { return self.in->rank(); })
      .def_prop_ro("resized", [](const Reader& self) { return self.in->resized(); });
}

}  // namespace supervise::python
