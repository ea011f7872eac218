// The border between C and C++: exceptions become statuses on the way out, and failed callbacks become exceptions on
// the way in.
#pragma once

#include <exception>
#include <functional>
#include <stdexcept>
#include <string>

#include "supervise/worker.h"
#include "supervise/worker_c.h"

struct supervise_worker : supervise::Worker {  // NOLINT(readability-identifier-naming)
  using Worker::Worker;
};

namespace supervise::c {

struct CallbackFailed : std::runtime_error {
  CallbackFailed() : std::runtime_error("a callback returned without setting *ok") {}
};

/// Notes the exception that is being handled as this thread's last error.
supervise_status current_status() noexcept;

supervise_status guarded(const auto& action) noexcept {
  try {
    action();
    return SUPERVISE_OK;
  } catch (const std::exception&) {
    return current_status();
  }
}

/// Passes `ok` as the last argument, and throws CallbackFailed unless the callback sets it.
void call_back(const auto& callback, auto... arguments) {
  bool ok = false;
  callback(arguments..., &ok);
  if (!ok) throw CallbackFailed();
}

inline std::string text_or_empty(const char* text) { return text == nullptr ? "" : text; }

/// Runs `load` with a reader for `in`. What the engine throws at that reader comes out as the same exception, since the
/// Worker tells a damaged checkpoint from a bug by its type.
void read_with(StateReader& in, const std::function<void(supervise_reader*)>& load);
void write_with(StateWriter& out, supervise_save save, void* context);
State state_of(supervise_save save, supervise_load load, void* context);

}  // namespace supervise::c
