#include "policies/diagnosis/position.h"

#include "policies/diagnosis/text/size_phrase.h"

namespace supervise::policies {
namespace {

constexpr std::size_t max_quoted_size = 400;

/// The "21/2280" of a progress bar, or empty.
std::string_view count_of_bar(std::string_view line) {
  const auto end = line.find(" [", line.find("%|"));
  if (end == std::string_view::npos) return {};
  const auto start = line.find_last_of(" |", end - 1) + 1;
  return line.substr(start, end - start);
}

/// The first number that the pattern's second group or a later one finds. A match with a first group is a setting, such
/// as "steps per epoch = 33", and no count.
std::optional<std::int64_t> counter(const Pattern& pattern, std::string_view line) {
  for (auto found = pattern.groups(line); !found.empty(); found = pattern.groups(line)) {
    if (found[1].empty()) return pattern.number(found[0]);
    line = {found[0].end(), line.end()};
  }
  return std::nullopt;
}

std::optional<std::int64_t> epoch_in(std::string_view line) {
  // Ultralytics starts each line of its table with the epoch, and then gives the memory in use.
  static const Pattern epoch(R"((per[ -]|each |every |/|max |total |num |warmup |until )?\bepoch['"]?[ :=#\[(]*(\d+))"
                             R"(|^ *(\d+)/\d+ +[\d.]+G\b)");
  const bool may_name_one = line.find("poch") != std::string_view::npos || line.find("G  ") != std::string_view::npos;
  return may_name_one ? counter(epoch, line) : std::nullopt;
}

}  // namespace

std::optional<std::int64_t> Position::step() const {
  static const Pattern step(R"((per |max[ _]|total |warmup |accumulation |every |/)?)"
                            R"(\b(?:global_step|steps?|iter|iteration|updates?|num_updates)['"]?[ :=#\[]+(\d[\d,]*))"
                            R"(|\| *(\d+)/\d+)");
  return counter(step, last_step);
}

std::optional<std::int64_t> Position::epoch() const { return epoch_in(last_epoch); }

const Table& built_in_activities() {
  static const Table table(
#include "tables/activities.inc"
  );
  return table;
}

bool PositionReader::read(std::string_view line) {
  const auto* section = built_in_activities().first_match(line).section;
  if (section == nullptr || section->subject == "unknown") return false;
  const Phase phase = parse_phase(section->subject).value();
  const auto kind = section->kind;
  if (kind == "guess") {
    if (now_.phase == Phase::unknown) now_.phase = phase;
    return false;
  }
  const bool progress = kind == "progress" || kind == "bar";
  if (progress) {
    // A bar is drawn once more as its program dies, with only the times changed.
    const auto count = count_of_bar(line);
    const auto drawn = count.empty() ? line : line.substr(0, count.data() + count.size() - line.data());
    if (drawn == last_count_) return false;
    last_count_ = drawn;
    ++now_.progress;
  }
  ++now_.activity;
  if (kind == "bar") {
    now_.phase = phase_of_bar(line);
  } else if (kind == "progress") {
    now_.phase = phase_of_progress(phase, line);
  } else if (kind == "end" && phase == Phase::startup) {
    if (now_.phase == Phase::startup) now_.phase = Phase::unknown;
  } else if (kind == "end") {
    if (phase == Phase::eval) validation_total_ = 0;
    if (now_.phase != Phase::startup || phase == Phase::eval) now_.phase = Phase::train;
  } else if (kind != "hint" || !now_.under_way() || (now_.phase == Phase::train && now_.progress == 0)) {
    now_.phase = phase;
  }
  if (kind == "line" && phase == Phase::startup) ++now_.starts;
  if (progress && now_.phase == Phase::train) now_.last_step = line.substr(0, max_quoted_size);
  if (epoch_in(line.substr(0, max_quoted_size))) now_.last_epoch = line.substr(0, max_quoted_size);
  return true;
}

// Before version 2, Lightning counts validation batches in the epoch's bar too, so both bars advance in turn.
Phase PositionReader::phase_of_progress(Phase named, std::string_view line) {
  const auto count = count_of_bar(line);
  if (count.find('/') == std::string_view::npos) return named;
  const auto done = static_cast<std::int64_t>(number_at(count));
  const auto total = static_cast<std::int64_t>(number_at(count.substr(count.find('/') + 1)));
  if (named == Phase::eval) {
    validation_total_ = done < total ? total : 0;
  } else if (line.starts_with("Epoch ")) {
    const std::int64_t advance = done - epoch_count_.value_or(done + 1);
    const bool same_epoch = validation_total_ > 0 && epoch_in(line) == now_.epoch();
    if (same_epoch && advance >= 0 && advance <= validation_total_ && (done < total || advance == 0))
      return Phase::eval;
    epoch_count_ = done;
    validation_total_ = 0;
  }
  return named;
}

// Hugging Face names neither of its bars, but one that interrupts the training bar is an evaluation's.
Phase PositionReader::phase_of_bar(std::string_view line) {
  const auto count = count_of_bar(line);
  const auto done = count.substr(0, count.find('/'));
  const auto total = count.substr(std::min(done.size() + 1, count.size()));
  if (!now_.under_way()) training_total_.clear();
  if (total == training_total_ || (training_total_.empty() && now_.phase != Phase::eval)) {
    if (done == total && !now_.under_way()) return now_.phase;  // A short job of the start-up.
    training_total_ = done == total ? "" : total;
    return Phase::train;
  }
  return now_.phase == Phase::save ? Phase::save : Phase::eval;
}

}  // namespace supervise::policies
