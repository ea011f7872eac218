#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "supervise/diagnosis.h"

namespace supervise::policies {

/// Parses the supervisor's own messages in a saved log back into a Diagnosis, for `supervise explain`. That supervisor
/// saw the processes themselves, so it knew more than their output shows. A saved log has only these sentences, so a
/// change to their wording must be followed here.
class SupervisorLogReader {
 public:
  /// `line` has no prefix. `progress` is Position::progress.
  void read(std::string_view line, std::uint64_t progress);
  /// Why the run ended. Nothing if no supervisor said so, or if the run went on. The advice is empty unless it gave a
  /// hint.
  [[nodiscard]] std::optional<Diagnosis> diagnosis(std::uint64_t progress) const;

 private:
  /// What the indented lines that follow belong to.
  enum class Details { nothing, diagnosis, ending, possible_error };

  void read_message(std::string_view message);
  void read_detail(std::string_view detail);
  /// Takes this as the reason for the run's end, unless it is a side effect of an earlier one. Returns whether it was
  /// taken.
  bool record_cause(Cause cause, std::string_view message);
  [[nodiscard]] bool outlived(std::uint64_t progress) const;

  std::optional<Diagnosis> diagnosis_;
  Details details_ = Details::nothing;
  std::string last_message_;
  std::uint64_t progress_ = 0;  ///< At the supervisor's last line.
};

}  // namespace supervise::policies
