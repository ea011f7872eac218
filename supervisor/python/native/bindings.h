// The private half of the Python package. supervise/_native.pyi describes it, and the package is its only caller.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "supervise/state.h"

namespace supervise::python {

namespace nb = nanobind;

void translate_errors();
void bind_state(nb::module_& module);
void bind_load(nb::module_& module);

/// A reference that may be copied and dropped without the GIL.
using SharedReference = std::shared_ptr<nb::object>;
SharedReference share_reference(nb::object object);

/// A name that a C++ trainer gave need not be UTF-8. Python gets it as it would a file's name.
nb::object to_python(std::string_view name);

/// Calls `save(writer)` and `load(reader)`. Its functions take the GIL themselves, and it may be dropped without it.
State state_of(nb::object save, nb::object load);

/// Calls `load(reader)`, with the GIL. What the engine throws at the reader comes out as the same C++ exception,
/// since the Worker tells a damaged checkpoint from a bug by its type.
void read_with(StateReader& in, nb::handle load);

/// Throws StateMismatch if that is what Python raised.
void rethrow_mismatch(const nb::python_error& error);

}  // namespace supervise::python
