#include <new>
#include <system_error>

#include "checkpoint/state/snapshot.h"
#include "supervisor/worker/c/border.h"

namespace supervise::c {
namespace {

struct LastError {
  std::string message;
  std::string hint;
  int number = 0;
};

LastError& last_error() {
  thread_local LastError error;
  return error;
}

supervise_status noted(supervise_status status, LastError error) {
  last_error() = std::move(error);
  return status;
}

}  // namespace

supervise_status current_status() noexcept {
  try {
    throw;
  } catch (const CallbackFailed& error) {
    return noted(SUPERVISE_CALLBACK_FAILED, {error.what()});
  } catch (const Error& error) {
    return noted(SUPERVISE_ERROR, {error.what(), error.hint()});
  } catch (const StateMismatch& error) {
    return noted(SUPERVISE_STATE_MISMATCH, {error.what()});
  } catch (const checkpoint::Unsupported& error) {
    return noted(SUPERVISE_ERROR, {error.what(), "use a newer release of supervise"});
  } catch (const std::system_error& error) {
    return noted(SUPERVISE_SYSTEM_ERROR, {error.what(), "", error.code().value()});
  } catch (const std::invalid_argument& error) {
    return noted(SUPERVISE_INVALID_ARGUMENT, {error.what()});
  } catch (const std::logic_error& error) {
    return noted(SUPERVISE_OUT_OF_ORDER, {error.what()});
  } catch (const std::bad_alloc&) {
    return noted(SUPERVISE_OUT_OF_MEMORY, {"out of memory"});
  } catch (const std::exception& error) {
    return noted(SUPERVISE_OTHER_ERROR, {error.what()});
  }
}

}  // namespace supervise::c

const char* supervise_error_message() { return supervise::c::last_error().message.c_str(); }
const char* supervise_error_hint() { return supervise::c::last_error().hint.c_str(); }
int supervise_error_number() { return supervise::c::last_error().number; }
