#include "supervisor/launch/monitoring/run_record.h"

#include <algorithm>

#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {

void RecordReader::operator()(const Event& event, std::optional<WallTime> time) {
  // It falls into the wait between two owners, and must not end that.
  if (std::holds_alternative<event::Reset>(event)) return adapted_.clear();
  if (!record_.began) record_.began = time;
  // Clocks are set, and differ between nodes, but the record's never goes back.
  const Seconds now = time ? std::max<Seconds>(now_, *time - *record_.began - record_.waited) : now_;
  if (std::holds_alternative<event::Started>(event)) {
    // A supervisor that was killed lived until its last sample.
    if (std::exchange(open_, false)) now_ = std::max(now_, record_.attempts.back().end);
    record_.waited += std::max(now - now_, Seconds{});
  } else {
    now_ = now;
  }
  if (open_) record_.attempts.back().end = std::max(record_.attempts.back().end, now_);
  std::visit([this](const auto& held) { on(held); }, event);
  if (std::holds_alternative<event::Ended>(event)) open_ = false;
}

AttemptRecord* RecordReader::find(std::int64_t attempt) {
  auto& attempts = record_.attempts;
  // A checkpoint may be committed during the attempt after its own.
  const auto found = std::find_if(attempts.rbegin(), attempts.rend(),
                                  [&](const AttemptRecord& one) { return one.started.attempt <= attempt; });
  return found != attempts.rend() && found->started.attempt == attempt ? &*found : nullptr;
}

void RecordReader::on(const event::Started& event) {
  has_resume_knob_ = std::ranges::count(event.knobs, Role::resume, &Knob::role) > 0;
}

void RecordReader::on(const event::Attempt& event) {
  if (!record_.attempts.empty()) record_.attempts.back().end = std::min(record_.attempts.back().end, now_);
  AttemptRecord& attempt = record_.attempts.emplace_back();
  attempt.started = event;
  attempt.has_resume_knob = has_resume_knob_;
  attempt.has_resume_knob |= event.resume && event.resume->from != ResumePoint::From::zero;
  if (event.resume && event.resume->path) attempt.resumed_step = own_steps_[*event.resume->path];
  attempt.begin = attempt.end = now_;
  attempt.samples = read_samples(attempt_folder(run_dir_, event.attempt));
  for (const Sample& sample : attempt.samples) {
    attempt.end = attempt.begin + sample.elapsed;
    attempt.last_step = std::max(attempt.last_step, sample.step);
    if (sample.step && !attempt.ready) attempt.ready = attempt.end;
  }
  open_ = true;
}

void RecordReader::on(const event::Described& event) {
  has_resume_knob_ |= std::ranges::count(event.knobs, Role::resume, &Knob::role) > 0;
}

void RecordReader::on(const event::Saved& event) {
  for (const SavedCheckpoint& saved : event.saves.checkpoints) own_steps_[saved.path] = saved.known_step();
}

void RecordReader::on(const event::Restored& event) {
  if (!open_) return;
  AttemptRecord& attempt = record_.attempts.back();
  attempt.restored = event;
  attempt.ready = std::min(now_, attempt.ready.value_or(now_));
  attempt.last_step = std::max(attempt.last_step, std::optional(event.step));
}

void RecordReader::on(const event::Committed& event) {
  record_.checkpoints.push_back(event);
  if (AttemptRecord* attempt = find(event.info.id.attempt)) {
    attempt->last_step = std::max(attempt->last_step, std::optional(event.info.step));
    // A Worker with no supervisor leaves no samples.
    if (!attempt->ready) attempt->ready = attempt->begin;
  }
}

void RecordReader::on(const event::Failure& event) {
  if (find(event.attempt) == nullptr) on(event::Attempt{.attempt = event.attempt});
  AttemptRecord& attempt = *find(event.attempt);
  attempt.failure = event;
  adapted_ = event.adapted;
  if (open_) attempt.end = std::min<Seconds>(attempt.end, attempt.begin + event.lasted);
  const Diagnosis& diagnosis = event.failure.diagnosis;
  // An observed trainer may have trained and failed between two samples.
  if (attempt.ready || record_.is_observed) attempt.last_step = std::max(attempt.last_step, diagnosis.step);
  open_ = false;
}

void RecordReader::on(const event::Lifted& event) {
  Adapted lifted = std::exchange(adapted_, event.adapted);
  std::erase_if(lifted, [&](const auto& knob) { return std::ranges::count(adapted_, knob) > 0; });
  record_.lifts.push_back({event, std::move(lifted)});
}

RunRecord RecordReader::finish() {
  record_.length = record_.attempts.empty() ? now_ : std::max(now_, record_.attempts.back().end);
  return std::move(record_);
}

}  // namespace supervise::supervisor
