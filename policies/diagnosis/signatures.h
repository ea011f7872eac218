#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policies/diagnosis/text/table.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// How much a message says about the root cause. The heaviest wins, and among equals the earliest.
enum class Weight {
  harmless,  ///< It only looks like a failure.
  recovery,  ///< The program goes on, so it has outlived what came before.
  mention,   ///< It has the word "error" in it.
  echo,      ///< A launcher repeats that something failed.
  faint,     ///< It usually follows from something else: an abort, a broken pipe.
  warned,    ///< A warning that was the program's last word.
  symptom,   ///< What the survivors of a failure see: a timeout, a lost peer.
  doubted,   ///< An error after which the program showed a sign of life.
  death,     ///< A launcher or shell saw a SIGKILL.
  error,     ///< An exception or crash, or a message that can have other causes.
  proof,     ///< It names the cause.
  user,      ///< The user's own signature.
};

/// What a line of output means.
struct Meaning {
  Cause cause = Cause::program_error;
  Weight weight = Weight::error;
  std::optional<Phase> phase = {};
  std::string advice = {};
  const Pattern* pattern = nullptr;  ///< The built-in pattern that found it, if one did.
};

/// data/signatures/.
const Table& built_in_signatures();

class Signatures {
 public:
  /// Throws std::invalid_argument if a pattern does not compile.
  explicit Signatures(const std::vector<Signature>& user);

  [[nodiscard]] bool has_no_user_signatures() const { return user_.empty(); }
  [[nodiscard]] std::optional<Meaning> user_meaning(std::string_view line) const;
  /// `context` is the output that led up to the line, and the line itself.
  [[nodiscard]] static std::optional<Meaning> built_in_meaning(std::string_view line, std::string_view context);

 private:
  std::vector<std::pair<std::unique_ptr<Pattern>, Meaning>> user_;
};

}  // namespace supervise::policies
