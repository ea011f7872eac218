#include "supervisor/run_dir/owner_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "checkpoint/io/posix.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t owner_folder_digits = 16;
constexpr std::size_t passage_digits = 12;

bool is_random_name(const std::string& name, std::size_t digits) {
  return name.size() == digits && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// The user may have a folder named owners/ too. An owner folder holds nothing but the files that are passing through
/// it.
bool is_owner_folder(const fs::path& path) {
  std::error_code gone;
  if (!is_random_name(path.filename(), owner_folder_digits) || !fs::is_directory(fs::symlink_status(path, gone)))
    return false;
  return std::ranges::all_of(checkpoint::real_file_system().list(path), [](const std::string& name) {
    return is_random_name(name, passage_digits) || name == journal_name || name.starts_with(".nfs");
  });
}

bool is_missing(const fs::path& path) {
  return ::access(path.c_str(), F_OK) != 0 && (errno == ENOENT || errno == ESTALE || errno == ENOTDIR);
}

/// It is removed, not renamed: an NFS client would go on reaching a renamed folder by its handle.
void tear_down(const fs::path& owner_folder) {
  // Its owner may be passing files through it.
  constexpr int max_tries = 100;
  std::error_code error;
  for (int tries = 0; tries < max_tries; ++tries) {
    fs::remove_all(owner_folder, error);
    if (!error) return;
    // NFS keeps a file that is open elsewhere under a hidden name, so the rest of the run directory takes it.
    std::error_code ignored;
    for (const fs::directory_entry& held : fs::directory_iterator(owner_folder, ignored))
      fs::rename(held, owner_folder.parent_path().parent_path() / held.path().filename(), ignored);
  }
  throw std::system_error(error, "cannot remove " + owner_folder.string());
}

}  // namespace

OwnerFolder::OwnerFolder(const fs::path& run_dir)
    : folder_(run_dir / owners_name / random_hex(owner_folder_digits)), creator_(::getpid()) {
  // Ours comes first, so that of two who do this at once, at least one finds the other.
  rebuild();
  for (const std::string& name : checkpoint::real_file_system().list(folder_.parent_path())) {
    if (name == folder_.filename() || !is_owner_folder(folder_.parent_path() / name)) continue;
    tear_down(folder_.parent_path() / name);
    displaced_another_ = true;
  }
}

void OwnerFolder::rebuild() const {
  checkpoint::real_file_system().make_folder(folder_.parent_path());
  checkpoint::real_file_system().make_folder(folder_);
}

OwnerFolder::~OwnerFolder() {
  std::error_code ignored;
  if (::getpid() == creator_) fs::remove_all(folder_, ignored);
}

void OwnedFileSystem::check() const {
  if (!is_missing(owner_folder_)) return;
  // `rm -r` removes the owner folder a moment before the folder that holds it, and recreating makes that folder first.
  if (!is_gone()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  if (is_gone()) throw RunDirectoryGone();
  if (is_missing(owner_folder_)) throw Superseded();
}

bool OwnedFileSystem::is_gone() const { return is_missing(owner_folder_.parent_path()); }

fs::path OwnedFileSystem::passage() const { return owner_folder_ / random_hex(passage_digits); }

std::unique_ptr<checkpoint::File> OwnedFileSystem::open(const fs::path& path, checkpoint::Access access) {
  if (access != checkpoint::Access::read) check();
  return real_.open(path, access);
}

void OwnedFileSystem::make_folder(const fs::path& folder) {
  check();
  real_.make_folder(folder);
}

void OwnedFileSystem::rename(const fs::path& from, const fs::path& to) {
  // A second name, because the file must not be under neither if we crash in between.
  const fs::path inside = passage();
  if (::link(from.c_str(), inside.c_str()) != 0) {
    // Such as a file system without hard links, which leaves only the check.
    check();
    return real_.rename(from, to);
  }
  if (std::rename(inside.c_str(), to.c_str()) != 0) {
    const int error = errno;
    check();
    ::unlink(inside.c_str());
    errno = error;
    checkpoint::throw_errno("rename", from.native() + " to " + to.native());
  }
  real_.sync_folder(to.parent_path());
  remove(from);
}

void OwnedFileSystem::remove(const fs::path& path) {
  const fs::path inside = passage();
  if (std::rename(path.c_str(), inside.c_str()) == 0) return real_.remove(inside);
  const int error = errno;
  check();
  // Such as a full disk, or checkpoints on another one.
  if (error != ENOENT) real_.remove(path);
}

}  // namespace supervise::supervisor
