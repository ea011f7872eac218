#include "supervisor/launch/mirror/uploader.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "supervisor/agent/wrap/resume/files.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/own_files.h"

namespace supervise::supervisor::mirror {

Uploader::Uploader(const Setup& setup, Repository& repository, Index mirrored, std::string fresh_job)
    : setup_(setup),
      repository_(repository),
      fresh_job_(std::move(fresh_job)),
      journal_(setup.run_dir),
      run_checkpoints_(setup.run_dir, setup.options.keep),
      trainer_checkpoints_(setup.wrapped, setup.run_dir),
      mirrored_(std::move(mirrored)) {
  for (const File* file : mirrored_.files()) {
    if (file->path != journal_name) uploaded_[key_of(*file)] = *file;
  }
}

Uploader::Key Uploader::key_of(const File& file) {
  return {file.path, file.size, file.modified, file.modified == 0 ? file.hash : ""};
}

Uploader::Round Uploader::run_round() {
  Plan plan = make_plan();
  const bool has_news = encode_index(plan.index) != encode_index(mirrored_);
  if (has_news) {
    // Nothing is written to a mirror that is another's by now, nor into the empty folder that a lost mount leaves.
    forget_lost(repository_.check());
    plan = make_plan();
    upload(plan.index);
    repository_.publish(plan.index);
    mirrored_ = std::move(plan.index);
    took_older_ = plan.takes_older;
    std::erase_if(uploaded_, [&](const auto& entry) { return !repository_.keeps(entry.second.object); });
  }
  const std::string& problem = mirrored_.linked ? run_checkpoints_.problem() : trainer_checkpoints_.problem();
  return {.published = has_news, .has_more = plan.has_more, .problem = problem};
}

Uploader::Plan Uploader::make_plan() {
  journal_.update();
  const History& history = journal_.history();
  if (!history.started || (!mirrored_.run_id.empty() && mirrored_.run_id != history.started->run_id))
    throw Error("the run directory no longer holds this run");
  Plan plan{{.run_id = history.started->run_id,
             .command = history.started->command,
             .run_dir = setup_.run_dir.filename(),
             .fresh_job = fresh_job_,
             .linked = history.linked.has_value(),
             .journal = journal_pieces(),
             .other_files = other_files()}};
  choose_checkpoints(plan);
  for (File* file : plan.index.files()) {
    if (const auto found = uploaded_.find(key_of(*file)); found != uploaded_.end()) *file = found->second;
  }

  // A journal without its checkpoints could not be resumed from, so it must not replace one that can.
  if (history.newest && !journal_.is_abandoned(history.newest->id) && plan.index.checkpoints.empty()) {
    const std::string& why = run_checkpoints_.problem();
    throw Error(why.empty() ? "the run directory has lost its checkpoints" : why);
  }
  if (!history.linked && !history.saves.progress.empty() && trainer_checkpoints_.is_waiting() &&
      plan.index.trainer_checkpoints.empty()) {
    throw Changed("the trainer's checkpoint keeps changing");
  }
  return plan;
}

void Uploader::choose_checkpoints(Plan& plan) {
  const IsUploaded is_uploaded = [this](const File& file) { return uploaded_.contains(key_of(file)); };
  const Time began = Clock::now();
  const auto trainers = trainer_checkpoints_.offer(journal_.history(), mirrored_.trainer_checkpoints);
  search_time_ = Clock::now() - began;
  const auto ours = run_checkpoints_.offer(journal_, is_uploaded);

  const auto is_there = [&](const auto& offer) { return std::ranges::all_of(offer.item.files, is_uploaded); };
  const auto is_urgent = [&](const auto& offer) { return offer.urgency == Urgency::required && !is_there(offer); };
  const bool is_busy = std::ranges::any_of(ours, is_urgent) || std::ranges::any_of(trainers, is_urgent);
  const auto choose = [&](const auto& offers, auto& chosen) {
    for (const auto& offer : offers) {
      const bool has_turn = !is_busy || (offer.urgency == Urgency::pinned && !took_older_ && !journal_.history().ended);
      if (offer.urgency == Urgency::required || is_there(offer) ||
          (has_turn && !std::exchange(plan.takes_older, true))) {
        chosen.push_back(offer.item);
      } else {
        plan.has_more = true;
      }
    }
  };
  choose(ours, plan.index.checkpoints);
  choose(trainers, plan.index.trainer_checkpoints);
  run_checkpoints_.retain(plan.index.checkpoints, mirrored_.checkpoints, journal_);
}

std::vector<File> Uploader::journal_pieces() const {
  std::vector<File> pieces = mirrored_.journal;
  std::uint64_t size = journal_.size();
  for (const File& piece : pieces) size -= piece.size;
  if (size == 0) return pieces;
  // Each piece stays over twice as large as the next. So a journal of N bytes has at most log N pieces, and each byte
  // is uploaded about that often, rather than once for every checkpoint.
  for (; !pieces.empty() && pieces.back().size <= 2 * size; pieces.pop_back()) size += pieces.back().size;
  pieces.push_back({.path = journal_name, .size = size});
  return pieces;
}

std::vector<File> Uploader::other_files() const {
  std::vector<File> files;
  for (const std::string& name : checkpoint::real_file_system().list(setup_.run_dir)) {
    if (const auto info = is_tokenizer_archive(name) ? inspect(setup_.run_dir / name) : std::nullopt)
      files.push_back({.path = name, .size = info->size, .modified = info->modified});
  }
  for (const File& old : mirrored_.other_files) {
    if (std::ranges::count(files, old.path, &File::path) == 0) files.push_back(old);
  }
  return files;
}

/// A bucket's lifecycle rule, or a person, may have deleted objects. They are then uploaded again.
void Uploader::forget_lost(const Listing& listing) {
  const auto is_lost = [&](const File& file) { return !is_listed(listing, file); };
  const auto lacks_file = [&](const auto& one) { return std::ranges::any_of(one.files, is_lost); };
  std::erase_if(uploaded_, [&](const auto& entry) { return is_lost(entry.second); });
  std::erase_if(mirrored_.checkpoints, lacks_file);
  std::erase_if(mirrored_.trainer_checkpoints, lacks_file);
  std::erase_if(mirrored_.other_files, is_lost);
  mirrored_.journal.erase(std::ranges::find_if(mirrored_.journal, is_lost), mirrored_.journal.end());
}

std::vector<Source> Uploader::open_sources(const Index& index) const {
  // Beyond so many, files are opened when their turn comes.
  constexpr std::size_t max_open_files = 500;
  std::vector<Source> sources;
  std::set<Key> seen;
  const auto add = [&](const std::vector<File>& files, const std::filesystem::path& folder, bool copies) {
    for (const File& file : files) {
      if (!file.object.empty() || !seen.insert(key_of(file)).second) continue;
      sources.emplace_back(file, folder / file.path);
      if (sources.size() <= max_open_files) copies ? sources.back().copy_into(setup_.run_dir) : sources.back().open();
    }
  };
  for (const Checkpoint& one : index.checkpoints) add(one.files, setup_.run_dir, false);
  for (const TrainerCheckpoint& one : index.trainer_checkpoints) add(one.files, {}, copies_first_ && !one.counter);
  add(index.other_files, setup_.run_dir, false);
  if (const File& piece = index.journal.back(); piece.object.empty())
    sources.emplace_back(piece, setup_.run_dir / journal_name, journal_.size() - piece.size);
  return sources;
}

void Uploader::upload(Index& index) {
  const bool has_new_save = std::ranges::any_of(index.trainer_checkpoints, [](const TrainerCheckpoint& one) {
    return std::ranges::count(one.files, "", &File::object) > 0;
  });
  std::vector<Source> sources = open_sources(index);
  std::mutex mutex;
  try {
    in_parallel(sources.size(), [&](std::size_t number) {
      const File& wanted = sources[number].file();
      const File file = sources[number].upload(repository_.store(), repository_.new_object_name(wanted.path));
      const std::scoped_lock lock(mutex);
      if (!wanted.hash.empty() && file.hash != wanted.hash) {
        run_checkpoints_.note_damaged(file);
        throw Changed(file.path.string() + " fails its checksum");
      }
      (file.path == journal_name ? index.journal.back() : uploaded_[key_of(file)]) = file;
    });
  } catch (const Changed&) {
    copies_first_ = true;
    throw;
  }
  for (File* file : index.files()) {
    if (file->object.empty()) *file = uploaded_.at(key_of(*file));
  }
  if (has_new_save) trainer_checkpoints_.on_uploaded();
}

}  // namespace supervise::supervisor::mirror
