#include "policies/knobs/command_line.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "policies/knobs/spelling.h"

namespace supervise::policies {
namespace {

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
bool is_letter(char letter) { return std::isalpha(static_cast<unsigned char>(letter)) != 0; }
bool is_flag(std::string_view word) {
  const auto dashes = word.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && is_letter(word[dashes]);
}

/// `a.b=8`, `+a.b=8` or `NAME=8`.
bool is_assignment(std::string_view word) {
  const auto equals = word.find('=');
  const auto name = word.substr(0, equals);
  return equals != std::string_view::npos && !name.empty() && std::ranges::all_of(name, [](char letter) {
           return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' ||
                  letter == '+' || letter == '-';
         });
}

bool is_launcher(std::string_view word) {
  constexpr std::array launchers{"torchrun",
                                 "accelerate",
                                 "deepspeed",
                                 "torch.distributed.run",
                                 "torch.distributed.launch",
                                 "accelerate.commands.launch",
                                 "mpirun",
                                 "mpiexec",
                                 "srun",
                                 "horovodrun",
                                 "env",
                                 "nice",
                                 "nohup",
                                 "time",
                                 "timeout",
                                 "exec",
                                 "stdbuf",
                                 "taskset",
                                 "numactl",
                                 "uv",
                                 "poetry",
                                 "conda",
                                 "micromamba",
                                 "bash",
                                 "sh"};
  const auto name = base_name(word);
  return name.starts_with("python") || std::ranges::find(launchers, name) != launchers.end();
}

/// Short options differ by case, as -b and -B do.
bool same_name(std::string_view one, std::string_view other) {
  return one.size() == 2 && one[0] == '-' ? one == other : plain_name(one) == plain_name(other);
}

}  // namespace

CommandLine::CommandLine(std::vector<std::string> command) : command_(std::move(command)) {
  for (const auto& word : command_) words_.push_back({.text = word});
  look_into_shell();
  find_script();
  find_options();
}

void CommandLine::look_into_shell() {
  // With words after the string, it is those that reach the trainer, through "$@".
  if (command_.size() < 3) return;
  const std::string& flags = command_[command_.size() - 2];
  const bool in_shell = std::ranges::any_of(command_, [](std::string_view word) {
    const auto name = base_name(word);
    return name == "bash" || name == "sh" || name == "dash" || name == "zsh";
  });
  if (!in_shell || !is_flag(flags) || flags[1] == '-' || flags.find('c') == std::string::npos) return;

  shell_string_ = command_.size() - 1;
  words_.clear();
  const auto commands = simple_commands(command_.back());
  const auto weight = [](const std::vector<ShellWord>& words) {
    return std::ranges::count_if(words, [](const ShellWord& word) { return word.text.ends_with(".py"); }) * 4 +
           std::ranges::count_if(
               words, [](const ShellWord& word) { return word.text.starts_with("--") || is_assignment(word.text); });
  };
  const auto trainer = std::ranges::max_element(commands, {}, weight);
  if (trainer == commands.end()) return;
  words_ = *trainer;
  for (const auto& words : std::ranges::subrange(commands.begin(), trainer)) {
    if (words[0].text != "cd" && words[0].text != "pushd") continue;
    if (words.size() != 2 || !words[1].literal || !directory_) {
      directory_.reset();
    } else {
      directory_ = (words[1].text.starts_with('/') ? "" : *directory_) + words[1].text + "/";
    }
  }
}

void CommandLine::find_script() {
  while (script_ + 1 < words_.size() && is_assignment(words_[script_].text)) ++script_;
  if (words_.empty() || !is_launcher(words_[script_].text)) return;
  std::optional<std::size_t> plain_word;
  for (auto i = script_ + 1; i < words_.size(); ++i) {
    const std::string& word = words_[i].text;
    const std::string& before = words_[i - 1].text;
    if (is_launcher(word) || is_flag(word) || is_assignment(word)) continue;
    if (before == "-m" || before == "--module" || before == "-c" || word.ends_with(".py") || word.ends_with(".sh")) {
      script_ = i;
      return;
    }
    const bool is_value = is_flag(before) && before.find('=') == std::string::npos && !word.starts_with("./");
    if (!plain_word && !is_value && word != "launch" && word != "run" && word != "--" && !parse_integer(word)) {
      plain_word = i;
    }
  }
  script_ = plain_word.value_or(script_);
}

void CommandLine::find_options() {
  for (std::size_t i = 0; i < words_.size(); ++i) {
    const std::string& word = words_[i].text;
    // yacs takes `DATA.BATCH_SIZE 8`.
    const bool is_key = i > script_ && i + 1 < words_.size() && word.find('.') != std::string::npos &&
                        is_assignment(word + "=") && parse_integer(words_[i + 1].text);
    if (i == script_ || (!is_flag(word) && !is_assignment(word) && !is_key)) continue;
    Option option{.name = word, .literal = words_[i].literal, .of_launcher = i < script_, .word = i};
    if (is_assignment(word)) {
      option.name = word.substr(0, word.find('='));
      option.value = word.substr(option.name.size() + 1);
    } else if (is_flag(word) && word[1] != '-' && parse_integer(word.substr(2))) {
      option.name = word.substr(0, 2);
      option.value = word.substr(2);
    } else if (i + 1 < words_.size() && i + 1 != script_ && !is_flag(words_[i + 1].text) &&
               words_[i + 1].text != "--") {
      // An assignment is read both ways, since `--opts a.b=8` and `--multirun a.b=8` look alike.
      option.value = words_[i + 1].text;
      option.literal = words_[i + 1].literal;
      option.value_follows = true;
    }
    options_.push_back(std::move(option));
  }
}

const Option* CommandLine::find(std::string_view name) const {
  for (const auto& option : std::views::reverse(options_)) {
    if (same_name(name, option.name)) return &option;
  }
  return nullptr;
}

std::vector<std::string> CommandLine::words() const {
  std::vector<std::string> texts;
  texts.reserve(words_.size());
  for (const auto& word : words_) texts.push_back(word.text);
  return texts;
}

std::string CommandLine::script() const { return words_.empty() ? "" : words_[script_].text; }

std::vector<std::string> CommandLine::arguments() const {
  auto texts = words();
  texts.erase(texts.begin(), texts.begin() + static_cast<std::ptrdiff_t>(std::min(script_ + 1, texts.size())));
  return texts;
}

bool CommandLine::is_positional(std::size_t word) const {
  // The options are in the order of their words.
  const auto next = std::ranges::upper_bound(options_, word, {}, &Option::word);
  if (next == options_.begin()) return true;
  const Option& option = *(next - 1);
  return option.word + (option.value_follows ? 1 : 0) < word;
}

std::vector<std::string> CommandLine::positionals() const {
  std::vector<std::string> texts;
  for (auto i = script_ + 1; i < words_.size(); ++i) {
    if (is_positional(i)) texts.push_back(words_[i].text);
  }
  return texts;
}

bool CommandLine::has_expanded_arguments() const {
  for (auto i = script_ + 1; i < words_.size(); ++i) {
    // After a switch, it looks like the switch's value.
    const bool names_arguments = plain_name(words_[i].text).find("args") != std::string::npos;
    if (words_[i].text.starts_with('@') || (!words_[i].literal && (is_positional(i) || names_arguments))) return true;
  }
  return false;
}

bool CommandLine::has_only_assignments() const {
  const auto first = std::ranges::find(options_, false, &Option::of_launcher);
  return first != options_.end() &&
         std::none_of(first, options_.end(), [](const Option& option) { return option.name.starts_with('-'); });
}

std::vector<std::string> CommandLine::spell(const std::string& name, const std::string& value) const {
  const bool is_key = !name.starts_with('-');
  int joined = 0;
  int apart = 0;
  for (const auto& option : options_) {
    const bool is_alike = is_key ? !option.name.starts_with('-') : option.name.starts_with("--");
    if (is_alike && option.value && !option.of_launcher) ++(option.value_follows ? apart : joined);
  }
  const bool joins = is_key ? joined >= apart : name.starts_with("--") && (joins_values_ || joined > apart);
  return joins ? std::vector{name + "=" + value} : std::vector{name, value};
}

void CommandLine::set(const Option& option, const std::string& value) {
  if (option.value_follows) {
    replacements_.erase(option.word);
    replacements_[option.word + 1] = {value};
  } else if (!option.value) {
    replacements_[option.word] = spell(option.name, value);
  } else {
    const bool has_equals = words_[option.word].text[option.name.size()] == '=';
    replacements_[option.word] = {option.name + (has_equals ? "=" : "") + value};
  }
}

void CommandLine::set(std::string_view name, const std::optional<std::string>& value) {
  for (const auto& option : options_) {
    if (value && same_name(name, option.name)) set(option, *value);
  }
  if (find(name) != nullptr) return;
  if (name.starts_with('-') && !value) return additions_.push_back(std::string(name));
  if (!name.starts_with('-') && !keys_follow_.empty()) {
    // A second use of the flag would replace the first one's keys.
    const Option* const given = find(keys_follow_);
    auto& words = given != nullptr ? replacements_.try_emplace(given->word, 1, keys_follow_).first->second : additions_;
    auto flag = std::ranges::find(words, keys_follow_);
    if (flag == words.end()) flag = words.insert(flag, keys_follow_);
    words.insert(flag + 1, std::string(name) + "=" + value.value_or("true"));
    return;
  }
  for (auto& word : spell(std::string(name), value.value_or("true"))) additions_.push_back(std::move(word));
}

void CommandLine::remove(std::string_view name) {
  for (const auto& option : options_) {
    if (!same_name(name, option.name)) continue;
    replacements_[option.word] = {};
    if (option.value_follows) replacements_[option.word + 1] = {};
  }
}

bool CommandLine::replace(std::string_view from, const std::string& to) {
  bool found = false;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    const std::string& word = words_[i].text;
    if (!words_[i].literal || !word.ends_with(from)) continue;
    const auto before = word.substr(0, word.size() - from.size());
    if (!before.empty() && !before.ends_with('=')) continue;
    replacements_[i] = {before + to};
    found = true;
  }
  return found;
}

std::vector<std::string> CommandLine::edited() const {
  // Options go before a "--" of the trainer's own, after which they would be taken for file names.
  auto last = script_;
  while (last + 1 < words_.size() && words_[last + 1].text != "--") ++last;

  std::vector<std::string> command = shell_string_ ? command_ : std::vector<std::string>();
  for (auto i = words_.size(); i-- > 0;) {
    const auto replacement = replacements_.find(i);
    const bool replaced = replacement != replacements_.end();
    auto words = replaced ? replacement->second : std::vector{words_[i].text};
    if (i == last) words.insert(words.end(), additions_.begin(), additions_.end());
    if (!shell_string_) {
      command.insert(command.begin(), words.begin(), words.end());
      continue;
    }
    std::string text;
    for (const auto& word : words | std::views::drop(replaced ? 0 : 1)) {
      // Quoting a variable's name would stop it from being an assignment.
      const auto name = is_assignment(word) ? word.find('=') + 1 : 0;
      text += (replaced && text.empty() ? "" : " ") + word.substr(0, name) + shell_quote(word.substr(name));
    }
    const auto begin = replaced ? words_[i].begin : words_[i].end;
    command[*shell_string_].replace(begin, words_[i].end - begin, text);
  }
  return command;
}

}  // namespace supervise::policies
