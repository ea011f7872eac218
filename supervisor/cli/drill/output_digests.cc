#include "supervisor/cli/drill/output_digests.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <fstream>

#include "supervise/error.h"

namespace supervise::drill {

namespace fs = std::filesystem;

OutputDigests::OutputDigests(fs::path checkpoint, std::string last_line)
    : checkpoint_(std::move(checkpoint)), last_line_(std::move(last_line)) {
  if (!fs::is_directory(checkpoint_)) {
    files_[""] = read(checkpoint_);
    return;
  }
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(checkpoint_)) {
    if (entry.is_regular_file()) paths.push_back(entry.path());
  }
  const auto holds_tensors = [](const fs::path& path) { return path.extension() == ".safetensors"; };
  only_tensors_ = std::ranges::any_of(paths, holds_tensors);
  for (const fs::path& path : paths) {
    if (!only_tensors_ || holds_tensors(path)) files_[path.lexically_relative(checkpoint_)] = read(path);
  }
}

OutputDigests::File OutputDigests::read(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  std::string buffer(std::size_t{1} << 20, ' ');
  File file;
  for (bool first = true; in; first = false) {
    in.read(buffer.data(), std::ssize(buffer));
    const std::string_view piece(buffer.data(), static_cast<std::size_t>(in.gcount()));
    // torch.save writes a zip file around a pickle.
    if (first)
      file.pickled = piece.starts_with("PK\3\4") || (piece.starts_with('\x80') && path.extension() != ".safetensors");
    file.digest = file.digest * 31 + std::hash<std::string_view>{}(piece);
  }
  if (!in.eof()) throw Error("cannot read " + path.string(), "the drill compares the trainer's last checkpoint");
  return file;
}

std::vector<Difference> OutputDigests::differences(const OutputDigests& found) const {
  std::vector<Difference> all;
  if (last_line_ != found.last_line_)
    all.push_back({"the last line of output", fmt::format("'{}', not '{}'", found.last_line_, last_line_)});
  for (const auto& [name, file] : files_) {
    const auto other = found.files_.find(name);
    if (other != found.files_.end() && other->second == file) continue;
    all.push_back({(name.empty() ? checkpoint_ : checkpoint_ / name).string(),
                   other == found.files_.end() ? "missing" : "its bytes differ", false, !file.pickled});
  }
  return all;
}

std::vector<std::string> OutputDigests::agreements(const OutputDigests& found) const {
  // "Done after 100 steps" is the same however training went.
  static const RE2 loss_or_hash(R"(\d\.\d{3}|[0-9a-f]{8})");
  std::vector<std::string> all;
  if (!files_.empty() && files_ == found.files_) {
    all.push_back(fmt::format("the bytes of {}its last checkpoint, {}",
                              only_tensors_ ? "the safetensors files in " : "", checkpoint_.string()));
  }
  if (last_line_ == found.last_line_ && RE2::PartialMatch(last_line_, loss_or_hash))
    all.push_back(fmt::format("the last line of output, '{}'", last_line_));
  return all;
}

}  // namespace supervise::drill
