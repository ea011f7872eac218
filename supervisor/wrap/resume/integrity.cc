#include "supervisor/wrap/resume/integrity.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "policies/knobs/spelling.h"
#include "supervisor/base/little_endian.h"
#include "supervisor/wrap/files/document.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::uint64_t largest_json = 64 << 20;
constexpr std::size_t most_files = 20'000;

enum class Verdict { whole, torn, unknown };

Verdict whole_if(bool condition) { return condition ? Verdict::whole : Verdict::torn; }

class File {
 public:
  explicit File(const fs::path& path) : stream_(path, std::ios::binary) {
    std::error_code error;
    size_ = fs::file_size(path, error);
    if (error) size_ = 0;
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  std::string read(std::uint64_t from, std::uint64_t most) {
    std::string bytes(std::min(most, size_ - std::min(from, size_)), '\0');
    stream_.seekg(static_cast<std::streamoff>(from));
    stream_.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    return bytes;
  }

  std::string tail(std::uint64_t most) { return read(size_ - std::min(most, size_), most); }

 private:
  std::ifstream stream_;
  std::uint64_t size_ = 0;
};

std::optional<Document::Entries> json_in(const std::string& text) {
  try {
    return json_format().read(text);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

/// It ends with a directory record of 22 bytes and then a comment, whose length is the record's last field.
Verdict check_zip(File& file) {
  const std::string tail = file.tail(22 + 65535);
  const auto at = tail.rfind("PK\5\6");
  return whole_if(at != std::string::npos && at + 22 <= tail.size() &&
                  at + 22 + from_little_endian(tail.substr(at + 20, 2)) == tail.size());
}

Verdict check_safetensors(File& file) {
  const auto header = from_little_endian(file.read(0, 8));
  const auto entries = header <= largest_json ? json_in(file.read(8, header)) : std::nullopt;
  if (!entries) return Verdict::torn;
  std::int64_t end = 0;
  for (const auto& [key, value] : *entries) {
    if (key.ends_with(".data_offsets.1")) end = std::max(end, policies::parse_integer(value).value_or(0));
  }
  return whole_if(8 + header + static_cast<std::uint64_t>(end) <= file.size());
}

/// The superblock states where the file ends.
Verdict check_hdf5(File& file) {
  const std::string block = file.read(0, 64);
  if (block.size() < 64) return Verdict::torn;
  const std::size_t at = block[8] == 0 ? 40 : block[8] == 1 ? 44 : 28;
  return whole_if(from_little_endian(block.substr(at, 8)) <= file.size());
}

Verdict check_file(const fs::path& path) {
  File file(path);
  const std::string head = file.read(0, 16);
  for (const auto magic : {"PK\3\4"sv, "\x89HDF"sv, "\x80\2"sv, "\x80\3"sv, "\x80\4"sv, "\x80\5"sv}) {
    if (magic.starts_with(head)) return Verdict::torn;
  }
  if (head.starts_with("PK\3\4")) return check_zip(file);
  if (head.starts_with("\x89HDF")) return check_hdf5(file);
  if (path.extension() == ".safetensors" && (head.size() <= 8 || head[8] == '{')) return check_safetensors(file);
  const bool is_json = path.extension() == ".json" || (path.extension() != ".jsonl" && head.starts_with("{\""));
  if (is_json && file.size() <= largest_json) {
    const std::string text = file.read(0, file.size());
    // One object to a line is whole if its last line is.
    const std::string_view lines = policies::trimmed(text);
    const auto last_line = lines.rfind("\n{");
    return whole_if(json_in(text) || (last_line != std::string::npos && json_in(std::string(lines.substr(last_line)))));
  }
  // A pickle ends with a full stop, but for PyTorch's old format, which has raw tensors after it.
  const bool is_pickle = head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (is_pickle && !head.starts_with("\x80\x02\x8a\x0a")) return whole_if(file.tail(1) == ".");
  return Verdict::unknown;
}

bool is_cut_short(const fs::path& path, const std::optional<fs::path>& before) {
  const Verdict verdict = check_file(path);
  if (verdict != Verdict::unknown || !before) return verdict == Verdict::torn;
  // Small files are text, whose length comes and goes.
  const auto earlier = File(*before).size();
  return earlier > 1024 && File(path).size() < earlier / 4 * 3;
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end && files.size() < most_files;
       entry.increment(error)) {
    if (!entry->is_directory(error)) files.push_back(entry->path().lexically_relative(folder));
  }
  return files;
}

std::optional<std::string> find_missing(const fs::path& folder, const std::string& need, std::int64_t ranks) {
  const auto rank_at = need.find("RANK");
  for (std::int64_t rank = 0; rank < (rank_at == std::string::npos ? 1 : ranks); ++rank) {
    std::string wanted = need;
    if (rank_at != std::string::npos) wanted.replace(rank_at, 4, std::to_string(rank));
    const auto alternatives = policies::split(wanted, '|');
    // For a checkpoint that is one file, what it needs lies beside it, as in NAME.done.
    const bool found = std::ranges::any_of(alternatives, [&](const std::string& pattern) {
      const std::string start = escape_for_glob(folder.string());
      return !glob(start + "/" + pattern).empty() || (pattern.starts_with('.') && !glob(start + pattern).empty());
    });
    if (!found) return "it has no " + (rank_at == std::string::npos ? alternatives.front() : alternatives.back());
  }
  return std::nullopt;
}

bool holds_data(const fs::path& file) {
  constexpr std::array extensions{".pt",  ".pth", ".bin",    ".safetensors", ".json", ".ckpt",
                                  ".pkl", ".npz", ".distcp", ".h5",          ".npy"};
  return std::ranges::find(extensions, file.extension()) != extensions.end();
}

std::optional<std::string> find_tear_in_folder(const fs::path& folder, const std::optional<fs::path>& before) {
  const auto files = files_in(folder);
  if (files.empty()) return "it is empty";
  for (const auto& file : files) {
    if (file.string().find("incomplete") != std::string::npos || file.extension() == ".tmp") {
      return fmt::format("it still has {}", file.string());
    }
    const auto earlier = before ? std::optional(*before / file) : std::nullopt;
    if (holds_data(file) && is_cut_short(folder / file, earlier)) return fmt::format("{} is cut short", file.string());
  }
  if (!before) return std::nullopt;
  // Names may hold a step or a rank, so only their letters are compared.
  const auto letters = [](const fs::path& file) {
    std::string name = file.string();
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    return name;
  };
  const auto earlier = files_in(*before);
  if (files.size() >= earlier.size()) return std::nullopt;
  for (const auto& file : earlier) {
    if (std::ranges::count(files, letters(file), letters) == 0) return fmt::format("it has no {}", file.string());
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_tear(const fs::path& checkpoint, const std::vector<std::string>& needs,
                                     std::int64_t ranks, const std::optional<fs::path>& before) {
  for (const auto& need : needs) {
    if (auto missing = find_missing(checkpoint, need, ranks)) return missing;
  }
  // Once the user has said what makes one complete, there is no need to guess from the one before.
  const auto model = needs.empty() ? before : std::nullopt;
  std::error_code ignored;
  if (fs::is_directory(checkpoint, ignored)) return find_tear_in_folder(checkpoint, model);
  return is_cut_short(checkpoint, model) ? std::optional<std::string>("it is cut short") : std::nullopt;
}

std::vector<fs::path> glob(const std::string& pattern) {
  glob_t found{};
  std::vector<fs::path> paths;
  if (::glob(pattern.c_str(), GLOB_TILDE, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::string escape_for_glob(const std::string& path) {
  std::string escaped;
  for (const char letter : path) {
    if ("*?[\\"sv.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace supervise::supervisor
