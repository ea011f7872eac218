// Commits a checkpoint with no Worker. The caller has a way of its own to make its ranks wait for each other.
#include <optional>

#include "checkpoint/store/store.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/run_lock.h"
#include "supervisor/worker/c/border.h"

struct supervise_save_job {  // NOLINT(readability-identifier-naming)
  supervise::checkpoint::Store store;
  supervise::checkpoint::Place place;
  supervise::checkpoint::SnapshotInfo info = {};
  std::optional<supervise::supervisor::RunLock> lock = {};
};

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

supervise_status supervise_save_open(const char* folder, const int64_t* step, int64_t after, int rank, int ranks,
                                     int local_ranks, supervise_save_job** job) {
  return guarded([&] {
    const std::filesystem::path path = text_or_empty(folder);
    if (std::filesystem::exists(path / supervise::supervisor::journal_name))
      throw supervise::Error(path.string() + " is the run directory of a supervisor or a Worker",
                             "save to another folder");
    auto opened = std::make_unique<supervise_save_job>(
        supervise::checkpoint::Store(path), supervise::checkpoint::Place{rank, ranks, std::max(local_ranks, 1)});
    if (rank == 0) {
      std::filesystem::create_directories(path);
      opened->lock.emplace(path, path.string());
      opened->store.discard_unfinished();
    }
    const auto ids = opened->store.ids();
    const std::int64_t number = std::max<std::int64_t>(after, ids.empty() ? 0 : ids.back().sequence) + 1;
    opened->info = {{1, number}, step != nullptr ? *step : number, ranks};
    *job = opened.release();
  });
}

void supervise_save_close(supervise_save_job* job) { delete job; }
int64_t supervise_save_number(const supervise_save_job* job) { return job->info.id.sequence; }

supervise_status supervise_save_write(supervise_save_job* job, const char* tracked, supervise_save save,
                                      void* context) {
  return guarded([&] {
    const supervise::State state{.save = [&](supervise::StateWriter& out) { write_with(out, save, context); }};
    job->store.write_rank_payload(supervise::checkpoint::Capture(job->place, {{text_or_empty(tracked), state}}),
                                  job->info);
  });
}

supervise_status supervise_save_commit(supervise_save_job* job, int keep_last, int64_t keep_every) {
  return guarded([&] {
    const supervise::checkpoint::Checkpoint saved = job->store.commit(job->info);
    job->store.prune({.last = keep_last, .every = keep_every}, {}, saved.just_read);
  });
}
