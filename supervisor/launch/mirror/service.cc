#include "supervisor/launch/mirror/service.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <future>

#include "supervisor/agent/current_error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/saved_files.h"
#include "supervisor/base/errors.h"
#include "supervisor/launch/mirror/notices.h"
#include "supervisor/launch/mirror/takeover.h"
#include "supervisor/launch/mirror/uploader.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/mirror_status.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor::mirror {
namespace {

using namespace std::chrono_literals;
using Kind = Notice::Kind;

constexpr Duration time_to_answer = 30s;
/// A run that can do without the mirror for now waits less.
constexpr Duration time_to_answer_if_optional = 10s;
/// Events come in bursts, and each round costs several requests.
constexpr Duration min_round_period = 250ms;
constexpr Duration min_search_period = 500ms;
/// Looking for the trainer's own checkpoints takes at most this share of a core: one part in so many.
constexpr int search_cost_ratio = 50;
constexpr Duration first_retry_wait = 500ms;
constexpr Duration max_retry_wait = 30s;
/// So many rounds in a row may be spoilt by files that change before that counts as a failure.
constexpr int max_spoilt_rounds = 20;

class Service {
 public:
  Service(const Setup& setup, int socket) : setup_(setup), socket_(socket), redactor_(setup.command) {}

  void run() {
    const auto request = next_request();
    if (!request) return;
    try {
      open(request == Request::open_fresh);
    } catch (const std::exception&) {
      return tell(Kind::refused,
                  fmt::format("cannot use the mirror {}: {}", setup_.location.shown, describe(current_error().first)));
    }
    if (!next_request()) return tell(Kind::done, "the run did not start");
    while (true) {
      // What is journalled after this look is the next round's.
      wait(Duration{}, Duration{});
      if (const bool was_last = has_ended_; try_round() && was_last) return tell(Kind::done, status_.problem);
      has_ended_ ? std::this_thread::sleep_for(std::min(min_wait_, first_retry_wait)) : wait(min_wait_, max_wait_);
    }
  }

 private:
  void tell(Kind kind, const std::string& text = {}) const { send_notice(socket_, {kind, redactor_(text)}); }

  void on_progress() {
    const Time now = Clock::now();
    if (now - last_progress_.load() < 200ms) return;
    last_progress_ = now;
    tell(Kind::progress);
  }

  [[nodiscard]] std::optional<Request> next_request() const {
    Request request{};
    return ::recv(socket_, &request, sizeof request, 0) > 0 ? std::optional(request) : std::nullopt;
  }

  /// Waits for `least`, and then up to `most` for the journal to grow. The end of the run cuts both short.
  void wait(Duration least, Duration most) {
    const Time began = Clock::now();
    for (Duration limit = most; !has_ended_;) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(began + limit - Clock::now());
      pollfd readable{socket_, POLLIN, 0};
      if (::poll(&readable, 1, static_cast<int>(std::max<std::int64_t>(left.count(), 0))) <= 0) return;
      has_ended_ = !next_request();
      limit = least;
    }
  }

  /// A mount that hangs never returns from a call, so the first contact is made on a thread that can be left behind.
  [[nodiscard]] Survey first_survey(Duration patience, bool may_create) const {
    std::packaged_task<Survey()> task([&setup = setup_, store = store_, may_create] {
      if (setup.location.kind == Location::Kind::folder &&
          is_within(std::filesystem::weakly_canonical(setup.location.path), setup.run_dir)) {
        throw Conflict("it is inside the run directory, and would be lost with it", "choose a folder on another disk");
      }
      if (may_create) store->create();
      return take_survey(*store);
    });
    std::future<Survey> survey = task.get_future();
    std::thread(std::move(task)).detach();
    if (survey.wait_for(patience) != std::future_status::ready) throw Error("it does not answer");
    return survey.get();
  }

  void open(bool fresh) {
    const Location& location = setup_.location;
    const OnProgress progress = [this] { on_progress(); };
    store_ = location.kind == Location::Kind::folder ? open_folder_store(location, progress)
                                                     : open_rclone_store(location, setup_.marker, progress);
    // If this disk has the run, and this very mirror has worked for it before, an outage is no reason not to train.
    const History history = read_journal(setup_.run_dir).history;
    const auto before = read_mirror_status(setup_.run_dir, history);
    const bool is_over = starts_over(history, setup_.options.run_dir.empty());
    const bool is_optional = before && before->location == location.shown && !fresh && !is_over;
    status_ = is_optional ? *before : MirrorStatus{.location = location.shown};
    std::optional<Survey> survey;
    try {
      // A folder that was there before and is missing now is on a mount that has gone away.
      survey = first_survey(is_optional ? time_to_answer_if_optional : time_to_answer, !is_optional);
    } catch (const Conflict&) {
      throw;
    } catch (const std::exception&) {
      if (!is_optional) throw;
      tell(Kind::mirrored, status_.checkpoint);
      on_failure(current_error().first);
      return send_notice(socket_, {.kind = Kind::opened});
    }
    if (is_optional && !survey->index && !before->checkpoint.empty())
      say_(Tone::warning,
           fmt::format("the mirror {} no longer holds this run, so all is uploaded again", location.shown));
    const Takeover& takeover = become_owner(*survey, fresh, When::before_opening);
    send_notice(socket_, {.kind = Kind::opened, .fresh = takeover.fresh, .restored = takeover.restored});
  }

  const Takeover& become_owner(const Survey& survey, bool fresh, When when) {
    takeover_ = take_over(setup_, store_, survey, fresh, when, say_);
    uploader_.emplace(setup_, *takeover_.repository, takeover_.mirrored, takeover_.fresh_job);
    note_mirrored(takeover_.mirrored);
    return takeover_;
  }

  void note_mirrored(const Index& index) {
    status_.run_id = index.run_id;
    status_.step = index.step();
    status_.checkpoint = index.describe_newest();
    tell(Kind::mirrored, status_.checkpoint);
  }

  /// Returns whether another round would change nothing. It also sets how long to wait before the next.
  bool try_round() try {
    tell(Kind::progress);
    if (!uploader_) become_owner(take_survey(*store_), false, When::while_running);
    const Uploader::Round round = uploader_->run_round();
    spoilt_rounds_ = 0;
    if (std::exchange(retry_wait_, Duration{}) > Duration{})
      say_(Tone::note, fmt::format("the mirror {} works again", setup_.location.shown));
    if (round.published || round.problem != status_.problem) on_round(round);
    if (!round.has_more) tell(Kind::idle);
    min_wait_ = round.has_more ? Duration{} : min_round_period;
    max_wait_ = round.has_more ? Duration{} : std::max(min_search_period, search_cost_ratio * uploader_->search_time());
    return !round.has_more;
  } catch (const Changed& changed) {
    min_wait_ = max_wait_ = min_round_period / 5;
    if (++spoilt_rounds_ % max_spoilt_rounds == 0) on_failure(Error(changed.what()));
    return false;
  } catch (const Conflict& conflict) {
    // It is tried again all the same, since the other may withdraw its claim.
    on_failure(conflict);
    return true;
  } catch (const std::exception&) {
    on_failure(current_error().first);
    return false;
  }

  void on_round(const Uploader::Round& round) {
    const Index& index = uploader_->mirrored();
    note_mirrored(index);
    if (!round.problem.empty() && round.problem != status_.problem)
      say_(Tone::warning, "a checkpoint cannot be mirrored: " + round.problem);
    status_.problem = round.problem;
    write_mirror_status(setup_.run_dir, status_);
    warn_of_unrestorable(index);
    try {
      takeover_.repository->collect_garbage();
    } catch (const std::exception& error) {
      // Credentials may allow only writing. The checkpoints are safe all the same.
      if (!std::exchange(has_warned_of_garbage_, true))
        say_(Tone::warning, fmt::format("old files cannot be deleted from the mirror: {}", error.what()));
    }
  }

  /// The user should hear of this now, and not on the machine that needs the checkpoint.
  void warn_of_unrestorable(const Index& index) {
    const TrainerCheckpoint* const best = index.best_trainer_checkpoint();
    if (best == nullptr || has_warned_of_place_) return;
    has_warned_of_place_ = placement_of(best->saved.path, *best, setup_.wrapped) == Placement::nowhere;
    if (!has_warned_of_place_) return;
    say_(Tone::warning,
         fmt::format("{} is mirrored, but the command does not show that checkpoints belong there\n  hint: "
                     "to bring it back on another machine, name it with --knob resume=FLAG,from=FOLDER",
                     best->saved.path.string()));
  }

  void on_failure(const Error& error) {
    const bool is_conflict = dynamic_cast<const Conflict*>(&error) != nullptr;
    if (retry_wait_ == Duration{} || (is_conflict && status_.problem != error.what())) {
      say_(Tone::warning, fmt::format("the mirror {} is falling behind, and the run goes on without it for now: {}",
                                      setup_.location.shown, describe(error)));
    }
    min_wait_ = max_wait_ = retry_wait_ = std::clamp(2 * retry_wait_, first_retry_wait, max_retry_wait);
    status_.problem = redactor_(error.what());
    if (!status_.run_id.empty()) write_mirror_status(setup_.run_dir, status_);
    tell(Kind::failed, status_.problem);
  }

  const Setup& setup_;
  const int socket_;
  const Redactor redactor_;
  const Say say_ = [this](Tone tone, const std::string& text) { send_notice(socket_, {Kind::say, text, tone}); };
  std::atomic<Time> last_progress_{};
  std::shared_ptr<ObjectStore> store_;
  Takeover takeover_;
  std::optional<Uploader> uploader_;  ///< Empty until we own the mirror.
  MirrorStatus status_;
  bool has_ended_ = false;
  Duration min_wait_{};
  Duration max_wait_{};
  Duration retry_wait_{};  ///< Zero unless the last round failed.
  int spoilt_rounds_ = 0;
  bool has_warned_of_garbage_ = false;
  bool has_warned_of_place_ = false;
};

}  // namespace

void serve(const Setup& setup, int socket) {
  Service service(setup, socket);
  service.run();
  // A thread that was left behind may still use the service, and our id must stay ours until the Client has used it.
  while (true) ::pause();
}

}  // namespace supervise::supervisor::mirror
