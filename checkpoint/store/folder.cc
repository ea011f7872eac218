#include "checkpoint/store/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <system_error>

namespace supervise::checkpoint {
namespace {

std::string stem(SnapshotId id) { return fmt::format("{:06}-{:06}", id.attempt, id.sequence); }

std::optional<SnapshotId> owner_of(std::string_view name) {
  const auto plain = [](char c) { return c == '.' || c == '-' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z'); };
  const std::size_t dash = name.find('-');
  if (dash == std::string_view::npos || !std::all_of(name.begin(), name.end(), plain)) return std::nullopt;
  const auto leading_number = [](std::string_view text) {
    std::int64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
  };
  const SnapshotId id{leading_number(name), leading_number(name.substr(dash + 1))};
  return id.sequence >= 0 && name.starts_with(stem(id) + ".") ? std::optional(id) : std::nullopt;
}

bool lost_manifest(const Listing::value_type& item) { return item.second.committed() && !item.second.manifest; }

}  // namespace

std::string names::manifest(SnapshotId id) { return stem(id) + ".manifest"; }

std::string names::pending(SnapshotId id) { return stem(id) + ".pending"; }

std::string names::retired(SnapshotId id) { return stem(id) + ".retired"; }

std::string names::rank_manifest(SnapshotId id, int rank) { return fmt::format("{}.rank{}.share", stem(id), rank); }

std::string names::data(SnapshotId id, std::optional<int> rank, bool full) {
  return stem(id) + (rank ? fmt::format(".rank{}", *rank) : "") + (full ? ".h5" : ".incremental.h5");
}

std::optional<SnapshotId> names::owner_of_data(std::string_view name) {
  return name.ends_with(".h5") ? owner_of(name) : std::nullopt;
}

int names::writer_of_data(std::string_view name) {
  constexpr std::string_view infix = ".rank";
  int rank = 0;
  if (const std::size_t at = name.find(infix); at != name.npos)
    std::from_chars(name.data() + at + infix.size(), name.data() + name.size(), rank);
  return std::max(rank, 0);
}

std::string names::shown(std::string_view name) { return fmt::format("{}/{}", names::folder, name); }

Folder::Folder(const std::filesystem::path& run_dir, FileSystem& file_system)
    : run_dir_(run_dir.empty() ? "." : run_dir), path_(run_dir_ / names::folder), file_system_(&file_system) {}

Listing Folder::list_once() const {
  Listing listing;
  for (const std::string& name : file_system_->list(path_)) {
    const auto id = owner_of(name);
    if (!id) continue;
    if (name == names::manifest(*id)) {
      listing[*id].manifest = true;
    } else if (names::owner_of_data(name)) {
      listing[*id].data.push_back(name);
    } else if (name == names::pending(*id) || name == names::retired(*id) || name.ends_with(".share")) {
      listing[*id].markers.push_back(name);
      listing[*id].retired |= name == names::retired(*id);
    }
  }
  return listing;
}

Listing Folder::list() const {
  Listing first = list_once();
  if (std::none_of(first.begin(), first.end(), lost_manifest)) return first;
  // A listing can miss a file that is renamed meanwhile, so a manifest is lost only if two in a row say so.
  Listing second = list_once();
  std::erase_if(second, [&](const auto& item) {
    const auto before = first.find(item.first);
    return lost_manifest(item) && (before == first.end() || !lost_manifest(*before));
  });
  return second;
}

std::unique_ptr<File> Folder::open(const std::string& name) const {
  try {
    return file_system_->open(path_ / name, Access::read);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    throw Missing(names::shown(name) + " is missing");
  }
}

std::string Folder::read(const std::string& name) const {
  const auto file = open(name);
  const std::uint64_t size = file->size();
  if (size > max_manifest_bytes) throw Damaged(names::shown(name) + " is too large to be a manifest");
  std::string bytes(size, '\0');
  bytes.resize(file->read(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

void Folder::create_marker(const std::string& name) {
  file_system_->make_folder(run_dir_);
  file_system_->make_folder(path_);
  file_system_->sync_folder(run_dir_);
  file_system_->open(path_ / name, Access::update)->truncate(0);
  sync();
}

std::unique_ptr<File> Folder::create(const std::string& name) {
  file_system_->remove(path_ / name);
  return file_system_->open(path_ / name, Access::create);
}

void Folder::fill_marker(const std::string& name, const std::string& bytes) {
  const auto file = file_system_->open(path_ / name, Access::update);
  file->write(0, std::as_bytes(std::span(bytes)));
  file->truncate(bytes.size());
  file->sync();
  sync();
}

void Folder::rename(const std::string& from, const std::string& to) { file_system_->rename(path_ / from, path_ / to); }

void Folder::sync() { file_system_->sync_folder(path_); }

void Folder::discard(const std::vector<Entry>& entries, const std::set<std::string>& needed) {
  std::vector<std::string> data;
  std::vector<std::string> markers;
  std::vector<std::string> staying;
  for (const Entry& entry : entries) {
    bool in_use = false;
    for (const std::string& name : entry.data) {
      in_use |= needed.contains(name);
      if (!needed.contains(name)) data.push_back(name);
    }
    for (const std::string& name : entry.markers) (in_use ? staying : markers).push_back(name);
  }
  // Each sync makes the step before it durable: first the renames that retired the manifests, then the deletions.
  for (const auto* step : {&data, &markers}) {
    if (!step->empty()) sync();
    for (const std::string& name : *step) file_system_->remove(path_ / name);
  }
  for (const std::string& name : staying) {
    const auto marker = file_system_->open(path_ / name, Access::update);
    if (marker->size() == 0) continue;
    sync();
    marker->truncate(0);  // A retired marker still holds the manifest's bytes, but only its name matters now.
  }
}

}  // namespace supervise::checkpoint
