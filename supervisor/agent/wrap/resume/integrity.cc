#include "supervisor/agent/wrap/resume/integrity.h"

#include <fmt/format.h>
#include <glob.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/files.h"
#include "supervisor/agent/wrap/resume/names.h"
#include "supervisor/base/little_endian.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// A larger JSON file is judged by its last bracket alone, and a larger safetensors header is refused unread.
constexpr std::uint64_t max_json_size = 64 << 20;

enum class Integrity { whole, torn, unknown };

Integrity whole_if(bool condition) { return condition ? Integrity::whole : Integrity::torn; }

/// Python also writes NaN and Infinity. This builds no tree, so its time is linear in the text.
bool is_json(std::string text) {
  static const RE2 not_a_number("NaN|Infinity", RE2::Latin1);
  RE2::GlobalReplace(&text, not_a_number, "0");
  return nlohmann::json::accept(text, true);
}

Integrity check_json(const FileReader& file) {
  if (file.size() > max_json_size) {
    const std::string tail = file.tail(64);
    return whole_if(policies::trimmed(tail).ends_with('}') || policies::trimmed(tail).ends_with(']'));
  }
  const std::string text = file.read(0, file.size());
  // One object to a line is whole if its last line is.
  const auto last_line = policies::trimmed(text).rfind("\n{");
  return whole_if(is_json(text) || (last_line != std::string::npos && is_json(text.substr(last_line))));
}

/// It ends with a directory record of 22 bytes and then a comment, whose length is the record's last field.
Integrity check_zip(const FileReader& file) {
  const std::string tail = file.tail(22 + 65535);
  const auto at = tail.rfind("PK\5\6");
  return whole_if(at != std::string::npos && at + 22 <= tail.size() &&
                  at + 22 + from_little_endian(tail.substr(at + 20, 2)) == tail.size());
}

Integrity check_safetensors(const FileReader& file) {
  const auto header = from_little_endian(file.read(0, 8));
  if (header > max_json_size) return Integrity::torn;
  const auto tensors = nlohmann::json::parse(file.read(8, header), nullptr, false);
  if (!tensors.is_object()) return Integrity::torn;
  const nlohmann::json::json_pointer last_offset("/data_offsets/1");
  std::uint64_t end = 0;
  for (const nlohmann::json& tensor : tensors) {
    if (tensor.contains(last_offset) && tensor[last_offset].is_number_unsigned())
      end = std::max(end, tensor[last_offset].get<std::uint64_t>());
  }
  return whole_if(8 + header <= file.size() && end <= file.size() - 8 - header);
}

/// The superblock states where the file ends.
Integrity check_hdf5(const FileReader& file) {
  const std::string block = file.read(0, 64);
  if (block.size() < 64) return Integrity::torn;
  const std::size_t at = block[8] == 0 ? 40 : block[8] == 1 ? 44 : 28;
  return whole_if(from_little_endian(block.substr(at, 8)) <= file.size());
}

Integrity check_file(const fs::path& path) {
  const FileReader file(path);
  const std::string head = file.read(0, 16);
  for (const auto magic : {"PK\3\4"sv, "\x89HDF"sv, "\x80\2"sv, "\x80\3"sv, "\x80\4"sv, "\x80\5"sv}) {
    if (magic.starts_with(head)) return Integrity::torn;
  }
  if (head.starts_with("PK\3\4")) return check_zip(file);
  if (head.starts_with("\x89HDF")) return check_hdf5(file);
  if (path.extension() == ".safetensors" && (head.size() <= 8 || head[8] == '{')) return check_safetensors(file);
  if (path.extension() == ".json" || (path.extension() != ".jsonl" && head.starts_with("{\""))) return check_json(file);
  // A pickle ends with a full stop, but for PyTorch's old format, which has raw tensors after it.
  const bool is_pickle = head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (is_pickle && !head.starts_with("\x80\x02\x8a\x0a")) return whole_if(file.tail(1) == ".");
  return Integrity::unknown;
}

bool is_truncated(const fs::path& path, const std::optional<fs::path>& before) {
  const Integrity integrity = check_file(path);
  if (integrity != Integrity::unknown || !before) return integrity == Integrity::torn;
  // Small files are text, whose length comes and goes.
  const auto earlier = FileReader(*before).size();
  return earlier > 1024 && FileReader(path).size() < earlier / 4 * 3;
}

std::vector<fs::path> relative_paths_in(const fs::path& folder) {
  std::vector<fs::path> names;
  for (const FileInfo& file : files_in(folder)) names.push_back(file.path.lexically_relative(folder));
  return names;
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
  return std::ranges::find(extensions, file.extension()) != extensions.end() || file.native().ends_with(".metadata");
}

/// torch.distributed.checkpoint writes its index last, once every rank has written its `.distcp` file.
std::optional<std::string> find_missing_index(const std::vector<fs::path>& files) {
  std::set<fs::path> indexed;
  for (const auto& file : files) {
    if (file.native().ends_with(".metadata")) indexed.insert(file.parent_path());
  }
  for (const auto& file : files) {
    if (file.extension() == ".distcp" && !indexed.contains(file.parent_path()))
      return fmt::format("it has no {}", (file.parent_path() / ".metadata").string());
  }
  return std::nullopt;
}

std::optional<std::string> find_damage_in_folder(const fs::path& folder, const std::optional<fs::path>& before) {
  const auto files = relative_paths_in(folder);
  if (files.empty()) return "it is empty";
  for (const auto& file : files) {
    if (file.string().find("incomplete") != std::string::npos || file.extension() == ".tmp") {
      return fmt::format("it still has {}", file.string());
    }
    const auto earlier = before ? std::optional(*before / file) : std::nullopt;
    if (holds_data(file) && is_truncated(folder / file, earlier)) return fmt::format("{} is cut short", file.string());
  }
  if (auto missing = find_missing_index(files)) return missing;
  if (!before) return std::nullopt;
  const auto earlier = relative_paths_in(*before);
  if (files.size() >= earlier.size()) return std::nullopt;
  // Names may hold a step or a rank, so only their shapes are compared. Results may have been added to the older one.
  std::set<std::string> shapes;
  for (const auto& file : files) shapes.insert(name_template(file));
  for (const auto& file : earlier) {
    if (!shapes.contains(name_template(file)) && !names_report(file.filename().string()))
      return fmt::format("it has no {}", file.string());
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_damage(const fs::path& checkpoint, const std::vector<std::string>& needs,
                                       std::int64_t ranks, const std::optional<fs::path>& before) {
  for (const auto& need : needs) {
    if (auto missing = find_missing(checkpoint, need, ranks)) return missing;
  }
  // Once the user has said what makes one complete, there is no need to guess from the one before.
  const auto reference = needs.empty() ? before : std::nullopt;
  if (is_folder(checkpoint)) return find_damage_in_folder(checkpoint, reference);
  return is_truncated(checkpoint, reference) ? std::optional<std::string>("it is cut short") : std::nullopt;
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
