#pragma once

#include <string>

#include "checkpoint/io/progress.h"
#include "supervisor/base/system.h"

namespace supervise::cli {

/// A line on standard error, if that is a terminal. It is erased when this is destroyed.
class ProgressBar {
 public:
  explicit ProgressBar(std::string verb);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Returns a callback that redraws the bar, and that must not outlive it.
  [[nodiscard]] checkpoint::Progress listener();

 private:
  void draw(std::uint64_t done, std::uint64_t total);

  std::string verb_;
  supervisor::Time start_ = supervisor::Clock::now();
  std::optional<supervisor::Time> drawn_;
};

}  // namespace supervise::cli
