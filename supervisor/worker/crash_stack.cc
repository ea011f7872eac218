#include "supervisor/worker/crash_stack.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <utility>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

constexpr std::array<std::pair<int, const char*>, 5> fatal_signals{
    {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"}, {SIGILL, "SIGILL"}, {SIGFPE, "SIGFPE"}, {SIGABRT, "SIGABRT"}}};

std::array<char, PATH_MAX> program{};
// A stack overflow leaves no room for the handler on the ordinary stack.
std::array<char, std::size_t{128} << 10> signal_stack;

/// Allocates nothing: the heap may be what broke.
template <typename... Arguments>
void print(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  std::array<char, 2048> line;
  char* end = fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Arguments>(arguments)...).out;
  *end++ = '\n';
  write_all(STDERR_FILENO, {line.data(), end});
}

void print_frame(int number, void* address) {
  Dl_info symbol{};
  link_map* module = nullptr;
  if (::dladdr1(address, &symbol, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) == 0) return;
  print("  #{} {} ({}+{:#x})", number, symbol.dli_sname != nullptr ? symbol.dli_sname : "?",
        *module->l_name != '\0' ? module->l_name : program.data(),
        reinterpret_cast<std::uintptr_t>(address) - module->l_addr);
}

void on_fatal_signal(int signal) {
  constexpr int own_frames = 2;  // This handler, and the kernel's trampoline.
  std::array<void*, 40> frames{};
  const int count = ::backtrace(frames.data(), frames.size());
  for (const auto& [number, name] : fatal_signals) {
    if (number == signal) print("\nsupervise: fatal signal {}, stack:", name);
  }
  for (int i = own_frames; i < count; ++i) print_frame(i - own_frames, frames.at(static_cast<std::size_t>(i)));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void install() {
  // The first call loads the unwinder, which a handler could not do safely.
  void* frame = nullptr;
  ::backtrace(&frame, 1);
  if (::readlink("/proc/self/exe", program.data(), program.size() - 1) < 0) program[0] = '?';

  stack_t stack{};
  if (::sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
    stack = {.ss_sp = signal_stack.data(), .ss_flags = 0, .ss_size = signal_stack.size()};
    ::sigaltstack(&stack, nullptr);
  }
  struct sigaction action{};
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK;
  for (const auto& [number, name] : fatal_signals) {
    struct sigaction current{};
    if (::sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_DFL) {
      ::sigaction(number, &action, nullptr);
    }
  }
}

}  // namespace

void print_stack_on_crash() {
  static std::once_flag once;
  std::call_once(once, install);
}

}  // namespace supervise::supervisor
