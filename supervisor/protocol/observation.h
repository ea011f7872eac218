// What the start-up hook (python/hook/) reports of a PyTorch trainer that has no Worker. The hook is compiled into the
// command, so both ends are always of one release. Invocation and Update are also stored in the journal.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/protocol/encoding.h"
#include "supervisor/protocol/save_record.h"

namespace supervise::supervisor {

/// The environment variables through which the hook finds the agent, and what it is told of this attempt.
constexpr const char* observer_variable = "SUPERVISE_OBSERVER";
constexpr const char* hook_variable = "SUPERVISE_HOOK";
constexpr const char* arguments_variable = "SUPERVISE_ARGUMENTS";
constexpr const char* resumed_step_variable = "SUPERVISE_RESUMED_STEP";
constexpr const char* accumulation_changed_variable = "SUPERVISE_ACCUMULATION_CHANGED";

/// An option of the trainer's argparse parser.
struct ParsedOption {
  std::vector<std::string> flags;
  std::string text;  ///< Its keywords, as a call of add_argument() would give them. `default` is its parsed value.

  bool operator==(const ParsedOption&) const = default;
  void fields(auto& field) {
    field("flags", flags);
    field("text", text);
  }
};

/// How the process that trains was started, and which settings it has.
struct Invocation {
  using Numbers = std::map<std::string, std::optional<std::int64_t>>;

  std::vector<std::string> command;  ///< Without an attempt's edits.
  std::filesystem::path directory;
  int ranks = 1;
  std::vector<ParsedOption> options;
  Numbers config;     ///< The keys of Hydra's composed config that hold a whole number or nothing.
  Numbers variables;  ///< Those of the main script's globals that may be knobs.
  /// The supervisor's own command does not hold this one, so the hook applies the settings inside the process.
  bool inside = false;

  bool operator==(const Invocation&) const = default;
  void fields(auto& field) {
    field("command", command);
    field("directory", directory);
    field("ranks", ranks);
    field("options", options);
    field("config", config);
    field("variables", variables);
    field("inside", inside);
  }
};

/// What rank 0 has trained on in one update. Sizes are those of the first two axes of the model's input.
struct Update {
  std::int64_t step = 0;
  bool whole = false;  ///< Otherwise this is only the process's first forward pass, as it begins.
  int ranks = 1;
  std::int64_t passes = 0;            ///< 0 if none was seen.
  std::vector<std::int64_t> total;    ///< Over all passes.
  std::vector<std::int64_t> largest;  ///< Of any pass.
  std::optional<double> rate;         ///< The sum of the optimizer's learning rates.
  bool batch_norm = false;

  void fields(auto& field) {
    field("step", step);
    field("whole", whole);
    field("ranks", ranks);
    field("passes", passes);
    field("total", total);
    field("largest", largest);
    field("rate", rate);
    field("batch_norm", batch_norm);
  }
};

/// What trying a knob has shown of it.
struct KnobFinding {
  std::string caveat;
  bool has_no_effect = false;

  void fields(auto& field) {
    field("caveat", caveat);
    field("has_no_effect", has_no_effect);
  }
};
using KnobFindings = std::map<std::string, KnobFinding>;

namespace from_observer {

/// Carries a heartbeat page.
struct Hello {
  static constexpr const char* kind = "hello";
  std::string token;
  int rank = 0;
  bool accountable = false;  ///< It is a failure if this process dies, though its parent may not pass that on.
};
BOOST_DESCRIBE_STRUCT(Hello, (), (token, rank, accountable))

// Rank 0 sends the next two, and waits for an answer.

struct Described {
  static constexpr const char* kind = "described";
  Invocation invocation;
  bool edited = false;  ///< The hook has given it this attempt's arguments.
};
BOOST_DESCRIBE_STRUCT(Described, (), (invocation, edited))

struct Updated {
  static constexpr const char* kind = "updated";
  Update update;
};
BOOST_DESCRIBE_STRUCT(Updated, (), (update))

/// torch.save() has returned.
struct Saved {
  static constexpr const char* kind = "saved";
  std::filesystem::path path;  ///< Empty if it wrote into memory.
  std::uint64_t size = 0;
  FileTime modified = 0;
  std::int64_t step = 0;
  bool weights = false;
  bool optimizer = false;
};
BOOST_DESCRIBE_STRUCT(Saved, (), (path, size, modified, step, weights, optimizer))

/// After a resume, an optimizer that was made later has been loaded with a state of the same shapes.
struct LoadedAgain {
  static constexpr const char* kind = "loaded_again";
};
BOOST_DESCRIBE_STRUCT(LoadedAgain, (), ())

/// The process is exiting by itself.
struct Leaving {
  static constexpr const char* kind = "leaving";
  std::string traceback;  ///< Of an exception that nothing caught.
};
BOOST_DESCRIBE_STRUCT(Leaving, (), (traceback))

}  // namespace from_observer

using FromObserver = std::variant<from_observer::Hello, from_observer::Described, from_observer::Updated,
                                  from_observer::Saved, from_observer::LoadedAgain, from_observer::Leaving>;

}  // namespace supervise::supervisor
