#include "supervisor/agent/standby/python_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string_view>

namespace supervise::supervisor {
namespace {

using namespace std::string_view_literals;
using Words = std::vector<std::string>;

constexpr std::size_t max_stub_size = 1024;
constexpr std::array launchers{"torchrun"sv,
                               "accelerate"sv,
                               "deepspeed"sv,
                               "torch.distributed.run"sv,
                               "torch.distributed.launch"sv,
                               "accelerate.commands.launch"sv};

std::string name_of(const std::string& path) { return std::filesystem::path(path).filename(); }

bool is_interpreter(const std::string& path) {
  const std::string name = name_of(path);
  return name.starts_with("python") && name.find_first_not_of("0123456789.dt", "python"sv.size()) == name.npos;
}

std::string start_of(const std::filesystem::path& file) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) return "";
  std::ifstream stream(file, std::ios::binary);
  std::string text(max_stub_size, '\0');
  stream.read(text.data(), std::ssize(text));
  text.resize(static_cast<std::size_t>(stream.gcount()));
  return text;
}

/// Expands a script's #! line as the kernel would, from the interpreter on. Returns nothing if that is not Python.
Words through_shebang(const std::string& name) try {
  const std::filesystem::path script = find_program(name);
  const std::string text = start_of(script);
  if (!text.starts_with("#!")) return {};
  std::istringstream line(text.substr(2, text.find('\n') - 2));
  Words words{std::istream_iterator<std::string>(line), {}};
  words.erase(words.begin(), std::ranges::find_if(words, is_interpreter));
  if (!words.empty()) words.push_back(script);
  return words;
} catch (const CannotRun&) {
  return {};
}

/// If the script is a stub that pip installed, which only imports a function and calls it, returns its package.
std::string package_behind(const std::string& script) {
  const std::string text = script.ends_with(".py") ? "" : start_of(script);
  const std::size_t from = text.rfind("\nfrom ");
  if (text.size() == max_stub_size || from == text.npos || text.find("sys.exit(") == text.npos) return "";
  const std::size_t begin = from + "\nfrom "sv.size();
  return text.substr(begin, text.find_first_of(". ", begin) - begin);
}

struct Target {
  char kind = 's';  ///< 's' for a script, '-' for standard input, or else the flag's letter.
  std::string name;
  Words::const_iterator arguments;
};

/// Reads the interpreter's flags, up to what it runs or to one that keeps it from loading the hook.
Target find_target(const Words& words) {
  for (auto word = words.begin() + 1; word != words.end();) {
    const std::string& flags = *word++;
    if (!flags.starts_with('-')) return {'s', flags, word};
    if (flags == "-") break;
    if (flags == "--check-hash-based-pycs" && word != words.end()) ++word;
    const std::size_t at = flags.starts_with("--") ? flags.npos : flags.find_first_of("cmWXEIS");
    if (at == flags.npos) continue;
    if ("EIS"sv.find(flags[at]) != flags.npos) return {flags[at], "", word};
    const std::string value = at + 1 < flags.size() || word == words.end() ? flags.substr(at + 1) : *word++;
    if (flags[at] == 'c' || flags[at] == 'm') return {flags[at], value, word};
  }
  return {'-', "", words.end()};
}

}  // namespace

PythonCommand PythonCommand::parse(const std::vector<std::string>& command) {
  PythonCommand python;
  auto program = command.begin();
  if (command.size() > 1 && name_of(*program) == "env") {
    const auto assigns = [](const std::string& word) { return !word.starts_with('-') && word.find('=') != word.npos; };
    program = std::find_if_not(program + 1, command.end() - 1, assigns);
    python.assignments = static_cast<std::size_t>(program - command.begin() - 1);
  }
  Words words = is_interpreter(*program) ? Words{*program} : through_shebang(*program);
  if (words.empty()) {
    const std::string name = name_of(program->starts_with('-') ? command.front() : *program);
    return {.obstacle = fmt::format("the command starts {}, not Python itself", name)};
  }
  words.insert(words.end(), program + 1, command.end());

  const Target target = find_target(words);
  if (target.kind == '-') return {.obstacle = "Python reads the program from its input"};
  if (target.kind != 's' && target.kind != 'm' && target.kind != 'c')
    return {.obstacle = fmt::format("python -{} loads no start-up hook", target.kind)};
  if (std::ranges::count(launchers, name_of(target.name)) > 0)
    return {.obstacle = fmt::format("{} starts the ranks; use -n instead", name_of(target.name))};
  python.arguments = static_cast<std::size_t>(words.cend() - target.arguments);
  python.inline_code = target.kind == 'c';
  if (target.kind == 'm') python.own_package = target.name.substr(0, target.name.find_first_of(". "));
  if (target.kind == 's') python.own_package = package_behind(target.name);
  return python;
}

Spawn PythonCommand::plain(Spawn how) const {
  const auto first = how.arguments.begin() + 1;
  const auto last = first + static_cast<std::ptrdiff_t>(assignments);
  for (auto word = first; word != last; ++word)
    how.environment[word->substr(0, word->find('='))] = word->substr(word->find('=') + 1);
  how.arguments.erase(first, last);
  return how;
}

}  // namespace supervise::supervisor
