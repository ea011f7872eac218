#include <re2/re2.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <stdexcept>

#include "supervisor/cli/package/manual.h"

namespace supervise::manual {
namespace {

std::string output_of(const std::string& program, const std::string& arguments) {
  const std::string command = "'" + replaced(program, "'", R"('\'')") + "' " + arguments;
  std::FILE* pipe = ::popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): it is our own program.
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  if (::pclose(pipe) != 0) throw std::runtime_error(command + " failed");
  return text;
}

std::vector<std::string> all_matches(const std::string& text, const RE2& pattern) {
  std::vector<std::string> found;
  re2::StringPiece rest(text);
  for (std::string match; RE2::FindAndConsume(&rest, pattern, &match);) found.push_back(match);
  return found;
}

std::vector<Block> blocks_of(const std::string& help) {
  static const RE2 heading(R"(([A-Z][^.:]*):)");
  static const RE2 continuation(R"( {8,}(\S.*))");
  // A long option leaves only one blank before its text.
  static const RE2 option(R"( +(-[^\s,]+(?:, ?-[^\s,]+)*(?: [A-Z][A-Z_:]*\b)?) +(\S.*))");
  static const RE2 entry(R"( +(\S.*?)(?:  +(\S.*))?)");
  std::vector<Block> blocks;
  std::istringstream lines(help);
  bool after_blank = true;
  for (std::string line; std::getline(lines, line); after_blank = line.empty()) {
    if (line.empty()) continue;
    Block block;
    if (RE2::FullMatch(line, heading, &block.text)) {
      block.kind = Block::Kind::heading;
    } else if (!after_blank && RE2::FullMatch(line, continuation, &block.text)) {
      blocks.back().text += (blocks.back().text.empty() ? "" : " ") + block.text;
      continue;
    } else if (RE2::FullMatch(line, option, &block.term, &block.text) ||
               RE2::FullMatch(line, entry, &block.term, &block.text)) {
      block.kind = Block::Kind::entry;
    } else if (!after_blank && blocks.back().kind == Block::Kind::paragraph) {
      blocks.back().text += ' ' + line;
      continue;
    } else {
      block.text = line;
    }
    blocks.push_back(std::move(block));
  }
  return blocks;
}

Command read_command(const std::string& program, const std::string& name, const std::string& summary) {
  static const RE2 names(R"((?:^|, ?)(-[\w-]+))");
  static const RE2 value(R"([^,] ([A-Z]\S*)$)");
  static const RE2 list(R"(\w+(?:, \w+){2,},? or \w+)");
  static const RE2 word(R"((\w+)(?:,? or |, |$))");
  Command command{.name = name, .summary = summary, .help = blocks_of(output_of(program, name + " --help"))};
  for (const Block& block : command.help) {
    if (!block.term.starts_with('-')) continue;
    Option& option = command.options.emplace_back();
    option.names = all_matches(block.term, names);
    option.text = block.text;
    RE2::PartialMatch(block.term, value, &option.value);
    if (RE2::FullMatch(block.text, list)) option.choices = all_matches(block.text, word);
  }
  if (command.options.empty()) throw std::runtime_error("`supervise " + name + " --help` shows no options");
  return command;
}

}  // namespace

Manual read_manual(const std::string& program) {
  static const RE2 usage(R"(supervise ([a-z][a-z-]*)(?: .*)?)");
  Manual manual{.version = output_of(program, "--version"), .main = read_command(program, "", "")};
  std::erase(manual.version, '\n');
  for (const Block& block : manual.main.help) {
    if (std::string name;
        RE2::FullMatch(block.term, usage, &name) && std::ranges::count(manual.subcommands, name, &Command::name) == 0)
      manual.subcommands.push_back(read_command(program, name, block.text));
  }
  if (manual.subcommands.empty()) throw std::runtime_error("`supervise --help` shows no subcommands");
  return manual;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != text.npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace supervise::manual
