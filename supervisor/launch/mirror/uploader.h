#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>

#include "supervisor/launch/mirror/repository.h"
#include "supervisor/launch/mirror/run_checkpoints.h"
#include "supervisor/launch/mirror/setup.h"
#include "supervisor/launch/mirror/trainer_checkpoints.h"
#include "supervisor/launch/mirror/transfer.h"

namespace supervise::supervisor::mirror {

/// Brings the mirror up to date, in rounds. Each round reads the journal, uploads the newest checkpoint that goes with
/// it, and publishes an index of both. So every index can be resumed from, and a slow store skips checkpoints rather
/// than falling further behind. Older checkpoints follow in rounds of their own.
class Uploader {
 public:
  /// `mirrored` is what the mirror holds of this very run, as far as it is sound.
  Uploader(const Setup& setup, Repository& repository, Index mirrored, std::string fresh_job);

  struct Round {
    bool published = false;
    bool has_more = false;  ///< Older checkpoints are waiting.
    std::string problem;    ///< Why the newest checkpoint cannot be uploaded, though the store works.
  };
  /// Throws Changed, Conflict, and what the store and the disk throw. What it had uploaded is not uploaded again.
  Round run_round();

  [[nodiscard]] const Index& mirrored() const { return mirrored_; }
  /// How long the last search for the trainer's own checkpoints took.
  [[nodiscard]] Duration search_time() const { return search_time_; }

 private:
  struct Plan {
    Index index;
    bool has_more = false;
    bool takes_older = false;
  };
  /// A file is the same as one in the mirror if these agree: its path, its size, and its time or else its hash.
  using Key = std::tuple<std::filesystem::path, std::uint64_t, FileTime, std::string>;
  static Key key_of(const File& file);

  [[nodiscard]] Plan make_plan();
  void choose_checkpoints(Plan& plan);
  [[nodiscard]] std::vector<File> journal_pieces() const;
  [[nodiscard]] std::vector<File> other_files() const;
  void forget_lost(const Listing& listing);
  [[nodiscard]] std::vector<Source> open_sources(const Index& index) const;
  void upload(Index& index);

  const Setup& setup_;
  Repository& repository_;
  const std::string fresh_job_;
  JournalFollower journal_;
  RunCheckpoints run_checkpoints_;
  TrainerCheckpoints trainer_checkpoints_;
  Index mirrored_;
  std::map<Key, File> uploaded_;  ///< All but the journal's pieces, whether or not an index has them yet.
  bool took_older_ = false;       ///< In the last round.
  bool copies_first_ = false;     ///< The trainer has been seen to overwrite a file while it was being uploaded.
  Duration search_time_{};
};

}  // namespace supervise::supervisor::mirror
