#include "supervisor/cli/parsing.h"

#include <algorithm>

#include "policies/knobs/spelling.h"

namespace supervise::cli {
namespace {

/// CLI11 reflows a description, so the help has its own head and foot around the list of options.
class PlainHelp final : public CLI::Formatter {
 public:
  std::string make_help(const CLI::App* app, std::string, CLI::AppFormatMode) const override {
    std::string text = app->get_description() + "\nOptions:\n";
    for (const CLI::Option* option : app->get_options()) {
      if (option->get_positional() || option->get_group().empty()) continue;
      std::string names = option->get_name(false, true);
      if (option->get_expected_max() > 0) names += ' ' + option->get_type_name();
      text += fmt::format("  {:28} {}\n", names, option->get_description());
    }
    return text + app->get_footer();
  }
};

Error usage_error(const std::string& problem, const CLI::App& app) {
  return Error(problem, fmt::format("see `{} --help`", app.get_name()));
}

}  // namespace

Error unknown_option(const std::string& word, const CLI::App& app) {
  Words known;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  const std::string name = word.substr(0, word.find('='));
  const std::string suggestion = policies::suggest(name, known);
  return suggestion.starts_with("did you mean") ? Error("unknown option " + name, suggestion)
                                                : usage_error("unknown option " + name, app);
}

std::optional<Print> parse(CLI::App& app, Words words) {
  app.formatter(std::make_shared<PlainHelp>());
  app.set_help_flag("-h,--help", "print this help");
  std::ranges::reverse(words);
  try {
    app.parse(words);
    return std::nullopt;
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::ParseError& error) {
    const Words extra = app.remaining();
    if (!extra.empty() && extra.front().starts_with('-')) throw unknown_option(extra.front(), app);
    throw usage_error(error.what(), app);
  }
}

std::filesystem::path parse_path(const std::string& text) {
  if (text.empty()) throw Error("the path is empty", "is a shell variable unset?");
  return text;
}

}  // namespace supervise::cli
