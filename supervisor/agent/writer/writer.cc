#include "supervisor/agent/writer/writer.h"

#include <malloc.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <utility>

#include "checkpoint/slot/slot.h"
#include "checkpoint/store/store.h"
#include "supervisor/base/signals.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/writer_messages.h"
#include "supervisor/run_dir/disk_space.h"
#include "supervisor/run_dir/owner_folder.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// A reply must fit in one message.
constexpr std::size_t max_listed = 1000;

class Writer {
 public:
  Writer(checkpoint::Store store, const Channel& channel) : store_(std::move(store)), channel_(channel) {}

  from_writer::Done run(const WriterJob& job, const Files& slots) {
    from_writer::Done done;
    try {
      std::visit(Overloaded{[&](const job::Commit& commit) { done = this->commit(commit); },
                            [&](const job::WriteData& write) { write_data(write.snapshot, slots); },
                            [&](const job::List&) { done.listed = list(); },
                            [&](const job::Discard& discard) {
                              discard.snapshot ? store_.discard(*discard.snapshot) : store_.discard_unfinished();
                            },
                            [&](const job::AbandonAfter& abandon) { store_.abandon_after(abandon.snapshot); }},
                 job);
    } catch (const std::exception&) {
      done.problem = current_problem();
    }
    return done;
  }

 private:
  /// Step 1 of a commit. The slots of all ranks go into one data file, and those of only some ranks into one each.
  void write_data(const checkpoint::SnapshotInfo& info, const Files& slots) {
    if (std::ssize(slots) == info.ranks) {
      return store_.write_snapshot(*checkpoint::open_slots(duplicate(slots), info.id), on_progress_);
    }
    for (Descriptor& slot : duplicate(slots)) {
      store_.write_rank_payload(*checkpoint::open_rank_payload(std::move(slot), info), info, on_progress_);
    }
  }

  /// Step 2 of a commit, followed by retention.
  from_writer::Done commit(const job::Commit& job) {
    const checkpoint::Checkpoint saved = publish(job.snapshot, Clock::now() + job.patience);
    try {
      store_.prune({job.keep_last,
                    job.keep_every,
                    {job.keep_steps.begin(), job.keep_steps.end()},
                    {job.keep_ids.begin(), job.keep_ids.end()}},
                   on_progress_, saved.just_read);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the commit stands, and the next one prunes.
    }
    return {.committed = saved.info, .raw_bytes = saved.raw_bytes, .stored_bytes = saved.stored_bytes};
  }

  checkpoint::Checkpoint publish(const checkpoint::SnapshotInfo& info, Time deadline) {
    for (Duration pause = 10ms;; pause = std::min<Duration>(2 * pause, 1s)) {
      try {
        return store_.commit(info, on_progress_);
      } catch (const checkpoint::Damaged&) {
        // On a shared file system, a file that another node has just written may seem absent or short for a while.
        if (Clock::now() >= deadline) throw;
      }
      send_heartbeat();
      std::this_thread::sleep_for(pause);
    }
  }

  std::vector<checkpoint::SnapshotId> list() {
    auto ids = store_.ids();
    if (ids.size() > max_listed) ids.erase(ids.begin(), ids.end() - max_listed);
    return ids;
  }

  void send_heartbeat() {
    if (Clock::now() - last_heartbeat_ < 250ms) return;
    last_heartbeat_ = Clock::now();
    channel_.send(encode(FromWriter(from_writer::Working{})));
  }

  checkpoint::Store store_;
  const Channel& channel_;
  Time last_heartbeat_;
  checkpoint::Progress on_progress_ = [this](auto, auto) { send_heartbeat(); };
};

}  // namespace

int run_writer(const std::filesystem::path& run_dir, const std::optional<std::filesystem::path>& owner_folder) {
  ::prctl(PR_SET_NAME, "supervise-write");
  // A scheduler sends its stop signal to every process of the job, and we must survive it to write the last checkpoint.
  for (const int signal : stop_requests) std::signal(signal, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Channel channel{Descriptor(STDIN_FILENO)};
  OwnedFileSystem owned(owner_folder.value_or(""));
  Writer writer(checkpoint::Store(run_dir, owner_folder ? owned : checkpoint::real_file_system()), channel);
  while (auto packet = channel.receive_waiting()) {
    const auto job = decode<WriterJob>(packet->text);
    if (!job) return 1;
    from_writer::Done done = writer.run(*job, packet->files);
    if (std::holds_alternative<job::Commit>(*job)) done.disk = measure_disk(run_dir);
    packet.reset();
    channel.send_waiting(encode(FromWriter(done)));
    // Return the job's buffers to the kernel, since the ranks may need that memory before the next job does.
    ::malloc_trim(0);
  }
  return 0;
}

}  // namespace supervise::supervisor
