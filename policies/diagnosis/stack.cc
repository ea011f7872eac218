#include "policies/diagnosis/stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "policies/diagnosis/text/line_splitter.h"
#include "policies/diagnosis/text/table.h"

namespace supervise::policies {
namespace {

constexpr std::size_t max_frames = 200;
constexpr std::size_t max_field_size = 240;

const Table& markers() {
  static const Table table(R"(
[chain]
during handling of the above exception|the above exception was the direct cause
[inner]
original traceback \(most recent|^ *traceback of torchscript
[traceback]
traceback \(most recent call last\)|^ *traceback \(innermost last\)
[ignored]
exception ignored (in|on|while)|--- logging error ---|error in atexit\._run_exitfuncs
[dump]
fatal python error: |supervise: fatal signal|windows fatal exception
[current-thread]
^ *current thread 0x|^ *stack \(most recent call first\)
[thread]
^ *thread 0x[\da-f]+ .*most recent call first
[extensions]
^ *extension modules:
)");
  return table;
}

/// The spaces are optional, since a line that was broken at one and joined again has lost it.
const Pattern& python_frame() {
  static const Pattern frame(R"re(File ?"([^"]+)", ?line ?(\d+)(,?) ?in ?(\S+))re");
  return frame;
}

std::string field(std::string_view text) { return printable(text, max_field_size); }

}  // namespace

std::string Frame::place() const {
  const auto name = std::string_view(file).substr(file.find_last_of("/\\") + 1);
  if (native()) return name.empty() ? function : fmt::format("{} ({})", function, name);
  return fmt::format("{}:{} in {}", name, line, function);
}

bool Stack::is_of_launcher_or_watchdog() const {
  static const Pattern launcher(
      R"(torch/distributed/(run\.py|launch\.py|launcher/|elastic/agent/))"
      R"(|accelerate/commands/|deepspeed/launcher/|torchtune/_cli/|bin/(torchrun|accelerate)$)");
  static const Pattern spawner(R"(torch/multiprocessing/spawn\.py$)");
  static const Pattern watchdog(R"(ProcessGroupNCCL::.*(watchdog|checkTimeout|checkForNCCLErrors|heartbeatMonitor))");
  // A launcher may also run the trainer in its own process. Then the trainer's frames follow the launcher's.
  static const Pattern runs_script(R"(^(run_path|_run_code|_wrap)$)");
  for (const Frame& frame : std::views::reverse(frames)) {
    if (runs_script.found_in(frame.function)) return false;
    if (launcher.found_in(frame.file) || watchdog.found_in(frame.function)) return true;
    if (frame.function == "join" && spawner.found_in(frame.file)) return true;
  }
  return false;
}

const Frame* Stack::innermost() const {
  // The frames that raise, catch and report a failure are the same whatever failed.
  static const Pattern reporter(
      R"(^(_*(GI_)?(gsignal|raise|abort|pthread_kill\w*|restore_rt|sigaction|kill|cxa_(re)?throw)|c10::Error.*|ucs_\w+)"
      R"(|c10::detail::torch\w+Fail.*|std::terminate.*|__gnu_cxx::__verbose.*|_Py_DumpStack|\(unknown\)|google::Log.*)$)");
  static const Pattern runtime(R"((^|/)(lib(c|c10|pthread|stdc\+\+|gcc_s|python[\d.]*)[.-]|python[\d.]*$))");
  for (const auto& frame : std::views::reverse(frames)) {
    const bool unnamed = frame.function == "?" || frame.function == "<unknown function>";
    if (!frame.native() || !(unnamed ? runtime.found_in(frame.file) : reporter.found_in(frame.function))) return &frame;
  }
  // Where only the C library shows, its offset still tells one crash from another.
  if (!frames.empty()) return frames.back().function.starts_with("c10::") ? nullptr : &frames.back();
  return main_thread.empty() ? nullptr : &main_thread.back();
}

const Frame* Stack::innermost_own() const {
  static const Pattern installed(
      R"((site|dist)-packages|/_supervise_hook/|[/\\]lib(64)?[/\\]python\d|^<|\.so\b|^$|(^|/)python[\d.]*($|\+))");
  for (const auto& frame : std::views::reverse(frames.empty() ? main_thread : frames)) {
    if (!installed.found_in(frame.file)) return &frame;
  }
  return nullptr;
}

bool is_exception(std::string_view line) {
  static const Pattern exception(
      R"((?-i)^[ |]*(?:[A-Za-z_][\w.]*\.)?(?:[A-Z_]\w*(?:Error|Exception|Interrupt)|Exception)(?::|$))");
  return exception.found_in(line);
}

bool is_python_frame(std::string_view line) { return python_frame().found_in(line); }

bool StackReader::is_exception(std::string_view line) const {
  static const Pattern named(R"((?-i)^([A-Za-z_]\w*\.)*([A-Z][a-z]\w*|\w+\.\w+)(: |$))");
  return policies::is_exception(line) || (awaits_exception_ && named.found_in(line));
}

std::string_view StackReader::without_margin(std::string_view line) const {
  const auto alike = [](char a, char b) { return a == b || (a >= '0' && a <= '9' && b >= '0' && b <= '9'); };
  const bool has_margin = awaits_exception_ && std::ranges::equal(line.substr(0, margin_.size()), margin_, alike);
  return has_margin ? line.substr(margin_.size()) : line;
}

bool StackReader::read(std::string_view line) {
  if (read_frame(line) || read_header(line)) return true;
  if (!awaits_exception_) return false;
  static const Pattern quoted(R"(^( |│|╭|╰|❱|-+> *\d|\d+ |raise \w|return |\^+$|\.\.\.))");
  if (policies::is_exception(line) || !quoted.found_in(line)) return false;
  if (cursor_ > 0 && cursor_ <= stack_->frames.size()) {
    // Notebooks and rich print several lines of source, and point at the one that ran.
    static const Pattern pointed(R"((?:^-+>|❱) *\d+ (.*))");
    static const Pattern numbered(R"(^(│|╰| *\d+ | *[~^]+$))");
    auto& source = stack_->frames[cursor_ - 1].source;
    if (const auto text = pointed.capture(line)) {
      source = field(*text);
    } else if (source.empty() && !numbered.found_in(line)) {
      source = field(line);
    }
  }
  return true;
}

bool StackReader::read_header(std::string_view line) {
  const auto* section = markers().first_match(line).section;
  if (section == nullptr) return false;
  const auto marker = section->subject;
  if (marker == "chain") {
    // The next traceback starts further out than the one that was being handled.
    chained_ = stack_->chained = true;
    cursor_ = 0;
  } else if (marker == "inner") {
    cursor_ = stack_->frames.size();
  } else if (marker == "traceback") {
    if (!std::exchange(chained_, false)) begin();
    return !policies::is_exception(line);
  } else if (marker == "ignored") {
    close();
    stack_->ignored = true;
  } else if (marker == "dump") {
    begin();
    return false;
  } else if (marker == "extensions") {
    stack_->extensions = printable(line.substr(line.find(':') + 1), 4096);
  } else {
    other_thread_ = marker == "thread";
    if (other_thread_) stack_->main_thread.clear();
  }
  return true;
}

bool StackReader::read_frame(std::string_view line) {
  static const Pattern pretty(R"(^(?:│ |File )?(\S+\.py|Cell In ?\[\d+\]|<ipython-input\S+>)(?::|, line )?(\d*))"
                              R"((?:,? in ([\w.<>]+)|$))");
  static const Pattern native(R"(^ *(?:frame )?#\d+:? +(?:0x[\da-f]+ in )?(.+?)(?: \+ 0x[\da-f]+)?)"
                              R"((?: \((?:0x[\da-f]+ in )?([^()]+(?:\.so[.\d]*|\+0x[\da-f]+)|\S*/[^()]+)\))"
                              R"(| (?:from|at) (\S+))$|^ *@ +0x[\da-f]+ +(?:\(unknown\) +|\d+ +)?(.+))");
  static const Pattern binary(R"re(^ *Binary file "([^"]+)", at ([^+ ]*))re");
  static const Pattern backtrace(R"((\S+)\((\w*)(\+0x[\da-f]+)\) ?\[0x[\da-f]+\]$)");
  if (const auto parts = python_frame().groups(line); !parts.empty()) {
    if (const auto indent = line.find("  File \""); indent > 0 && indent < max_field_size)
      margin_ = line.substr(0, indent);
    // The fault handler leaves out the comma, and lists the innermost frame first.
    add({field(parts[1]), field(parts[2]), field(parts[4])}, parts[3].empty());
  } else if (const auto cell = pretty.groups(line); !cell.empty() && !(cell[2].empty() && cell[3].empty())) {
    add({field(cell[1]), cell[2].empty() ? "?" : field(cell[2]), cell[3].empty() ? "<module>" : field(cell[3])}, false);
  } else if (const auto symbol = native.groups(line); !symbol.empty()) {
    add({field(symbol[2].empty() ? symbol[3] : symbol[2]), "", field(symbol[1].empty() ? symbol[4] : symbol[1])}, true);
  } else if (const auto object = binary.groups(line); !object.empty()) {
    add({field(object[1]), "", object[2].empty() ? "?" : field(object[2])}, true);
  } else if (const auto call = backtrace.groups(line); !call.empty()) {
    add({field(call[1]) + (call[2].empty() ? field(call[3]) : ""), "", call[2].empty() ? "?" : field(call[2])}, true);
  } else {
    return false;
  }
  return true;
}

void StackReader::add(Frame frame, bool innermost_first) {
  awaits_exception_ = !innermost_first;
  auto& frames = other_thread_ && innermost_first && !frame.native() ? stack_->main_thread : stack_->frames;
  if (frames.size() >= max_frames) {
    if (innermost_first || cursor_ == 0) return;
    frames.erase(frames.begin() + static_cast<std::ptrdiff_t>(--cursor_));
  }
  auto position = frames.begin();
  if (frame.native()) {
    position = std::ranges::find_if(frames, &Frame::native);
  } else if (!innermost_first) {
    position += static_cast<std::ptrdiff_t>(cursor_++);
  }
  frames.insert(position, std::move(frame));
}

std::shared_ptr<const Stack> StackReader::claim() {
  awaits_exception_ = false;
  return stack_;
}

void StackReader::begin() {
  if (!stack_->frames.empty() || !stack_->main_thread.empty()) close();
}

void StackReader::close() {
  if (stack_.use_count() > 1 || !stack_->frames.empty() || !stack_->main_thread.empty()) *this = {};
}

}  // namespace supervise::policies
