#include "supervisor/coordinator/writer_queue.h"

#include <fmt/format.h>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int most_tries = 5;
// An fsync gives no sign of life, and on a busy shared file system it is slow. So each try waits twice as long.
constexpr auto first_patience = 20s;

}  // namespace

void WriterQueue::push(WriterJob job, Files files, Callback done) {
  jobs_.push_back({std::move(job), std::move(files), std::move(done)});
  if (jobs_.size() == 1) submit_front();
}

void WriterQueue::submit_front() {
  Entry& entry = jobs_.front();
  ++entry.tries;
  last_sign_ = run_.now();
  run_.pool.submit(entry.job, entry.files);
}

void WriterQueue::complete(const from_writer::Done& done) {
  const Callback callback = std::move(jobs_.front().done);
  jobs_.pop_front();
  if (!jobs_.empty()) submit_front();
  if (callback) callback(done);
}

void WriterQueue::on_message(const FromWriter& message) {
  last_sign_ = run_.now();
  if (const auto* done = std::get_if<from_writer::Done>(&message); done != nullptr && !idle()) complete(*done);
}

void WriterQueue::on_died(const std::string& how) {
  if (idle()) return;
  if (jobs_.front().tries == most_tries) {
    return complete({.problem = Problem{.text = fmt::format("the checkpoint writer {}, {} times", how, most_tries)}});
  }
  run_.commands.say(Tone::warning, fmt::format("the checkpoint writer {}; starting another", how));
  submit_front();
}

void WriterQueue::on_tick() {
  if (idle() || run_.now() - last_sign_ < first_patience * (1 << (jobs_.front().tries - 1))) return;
  run_.pool.kill_writer();
  on_died("stalled");
}

}  // namespace supervise::supervisor
