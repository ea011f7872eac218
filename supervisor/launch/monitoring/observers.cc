#include "supervisor/launch/monitoring/observers.h"

#include "supervisor/launch/monitoring/event_command.h"
#include "supervisor/launch/monitoring/log_tail.h"
#include "supervisor/launch/monitoring/prometheus.h"
#include "supervisor/launch/monitoring/summary.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration textfile_period = 2s;
constexpr Duration max_tail_period = 30s;

}  // namespace

struct Observers::Parts {
  Parts(const Agent::Program& program, std::filesystem::path directory, Agent& own_agent, Descriptor runner)
      : run_dir(std::move(directory)), agent(own_agent), redactor(program.job.command) {
    const Options& options = program.options;
    if (runner) {
      command.emplace(std::move(runner), agent.events(),
                      [this](const std::string& text) { agent.say(Tone::warning, "--on-event: " + text); });
    }
    if (!options.prometheus.empty()) textfile.emplace(options.prometheus);
  }

  /// The work follows the journal's, so a command finds its event there.
  void in_background(std::function<void()> work) {
    agent.background().run([this, work = std::move(work)] {
      try {
        work();
      } catch (const std::exception& error) {
        agent.say(Tone::warning, std::string("`supervise report` will lack some of this run: ") + error.what());
      }
    });
  }

  void save_tail(std::int64_t attempt, int rank, Output output) {
    in_background([=, this] { save_log_tail(attempt_folder(run_dir, attempt), rank, output, redactor); });
  }

  void announce(Occasion occasion, const History& history) {
    if (command)
      in_background([this, line = describe_event(occasion, run_dir, history, redactor)] { command->run(line); });
  }

  void on(const event::Started& /*event*/, const History& history) { restarts = history.restarts; }

  void on(const event::Attempt& event, const History& history) {
    samples = std::make_shared<SampleLog>(attempt_folder(run_dir, event.attempt));
    next_tail = 1s;
    if (std::exchange(restarts, history.restarts) < history.restarts) announce(Occasion::restart, history);
  }

  void on(const event::Failure& event, const History& history) {
    live.reset();
    samples.reset();
    save_tail(event.attempt, event.failure.diagnosis.rank.value_or(0), Output::complete);
    announce(Occasion::failure, history);
  }

  void on(const event::Ended& event, const History& history) {
    live.reset();
    if (std::exchange(samples, nullptr)) save_tail(history.attempt, 0, Output::complete);
    announce(Occasion::finish, history);
    // After a failure, the last words are the reason for giving up.
    if (history.restarts == 0 || event.state == RunState::failed) return;
    in_background([this] {
      RecordReader reader(run_dir);
      const Replay journal = read_journal(run_dir, checkpoint::real_file_system(), std::ref(reader));
      summary = closing_summary(journal.history, reader.finish());
    });
  }

  void on(const auto& /*event*/, const History& /*history*/) {}

  void update_textfile(const History& history) {
    if (!textfile) return;
    textfile_updated = Clock::now();
    textfile->update(prometheus_text(run_dir, history, live));
    warn_of_textfile();
  }

  void warn_of_textfile() {
    if (const auto problem = textfile->take_problem()) agent.say(Tone::warning, "--prometheus: " + *problem);
  }

  const std::filesystem::path run_dir;
  Agent& agent;
  const Redactor redactor;
  std::optional<EventCommand> command;
  std::optional<Textfile> textfile;
  Time textfile_updated;
  std::optional<Live> live;
  std::shared_ptr<SampleLog> samples;  ///< Of the attempt under way. Only the background uses what it points to.
  Duration next_tail{};                ///< Into the attempt.
  std::int64_t restarts = 0;
  std::string summary;  ///< The background's own, until the event loop has ended.
};

Observers::Observers(const Agent::Program& program, const std::filesystem::path& run_dir, Agent& agent,
                     Descriptor runner)
    : parts_(std::make_unique<Parts>(program, run_dir, agent, std::move(runner))) {}

Observers::~Observers() = default;

void Observers::on_event(const Event& event, const History& history) {
  std::visit([&](const auto& held) { parts_->on(held, history); }, event);
  if (!std::holds_alternative<event::Metric>(event)) parts_->update_textfile(history);
}

void Observers::on_live(const Live& live, const History& history) {
  Parts& parts = *parts_;
  if (!parts.samples) return;
  parts.live = live;
  if (Clock::now() - parts.textfile_updated >= textfile_period) parts.update_textfile(history);
  // While the disk is stuck, work must not pile up for it.
  if (parts.agent.background().busy_for() >= 1s) return;
  parts.in_background(
      [samples = parts.samples, live, adapted = !history.adapted.empty()] { samples->add(live, adapted); });
  if (live.elapsed < parts.next_tail) return;
  // For a report on a running attempt, or on one that died together with its supervisor.
  parts.next_tail = live.elapsed + std::min(live.elapsed, max_tail_period);
  parts.save_tail(live.attempt, 0, Output::growing);
}

void Observers::finish() {
  Parts& parts = *parts_;
  if (!parts.summary.empty()) parts.agent.say(Tone::note, parts.summary);
  if (parts.textfile) {
    parts.textfile->flush();
    parts.warn_of_textfile();
  }
  if (parts.command) parts.command->finish();
}

}  // namespace supervise::supervisor
