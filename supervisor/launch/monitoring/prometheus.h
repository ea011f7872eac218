// --prometheus: a file for node_exporter's textfile collector. docs/monitoring.md lists the metrics.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

std::string prometheus_text(const std::string& run_dir, const History& history, const std::optional<Live>& live);

/// Keeps a file's contents up to date from a thread of its own, since it may be on a disk that does not answer.
class Textfile {
 public:
  explicit Textfile(const std::filesystem::path& path);
  Textfile(const Textfile&) = delete;
  Textfile& operator=(const Textfile&) = delete;
  ~Textfile();

  /// Never waits. Contents that have not been written yet are dropped.
  void update(std::string text);
  /// Waits a short while for the last contents to be written.
  void flush();
  /// Why the file cannot be written, once for each spell of trouble.
  std::optional<std::string> take_problem();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;  // With the thread, which is left behind if it is stuck.
};

}  // namespace supervise::supervisor
