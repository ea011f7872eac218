#include "supervisor/agent/wrap/files/stand_in.h"

#include <fmt/format.h>

#include <set>
#include <vector>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/document.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_links_in_folder = 5000;
constexpr std::size_t max_included_files = 200;
constexpr std::size_t max_names_in_file = 5000;
constexpr std::size_t max_bases = 4;

fs::path real_folder(const fs::path& file) { return fs::weakly_canonical(fs::absolute(file).parent_path()); }

/// The entries of a folder whose names do not begin with a dot.
std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end && paths.size() < max_links_in_folder;
       entry.increment(ignored)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  return paths;
}

/// The relative paths that a config's values may be. A glob stands for its folder.
std::set<std::string> names_in(const fs::path& config) try {
  std::set<std::string> names;
  const Document document(config);
  for (const auto& [key, value] : document.entries()) {
    const auto wildcard = value.find_first_of("*?[");
    const std::string name = value.substr(0, wildcard == std::string::npos ? wildcard : value.rfind('/', wildcard) + 1);
    const bool may_be_path = !name.empty() && !name.starts_with('/') && !policies::parse_integer(name);
    if (may_be_path && names.size() < max_names_in_file) names.insert(name);
  }
  return names;
} catch (const Error&) {
  return {};  // It is too large to be a config, or in a format that we do not read.
}

class Linker {
 public:
  explicit Linker(const LinkTree& tree)
      : root_(fs::absolute(tree.root)),
        run_dir_(fs::weakly_canonical(fs::absolute(tree.run_dir))),
        script_(tree.script) {}

  /// Turns links on the way to the folder into folders of links. Writing through one would change the user's own files.
  void make_real(const fs::path& folder) {
    if (!folder.has_relative_path()) {
      fs::create_directories(root_);
      return;
    }
    make_real(folder.parent_path());
    const bool was_link = fs::is_symlink(image(folder)) && fs::remove(image(folder));
    fs::create_directory(image(folder));
    if (was_link) link_entries(folder);
  }

  void link_neighbours(const fs::path& folder) {
    if (!is_project(folder)) return link_entries(folder);
    for (const auto& path : visible_entries(folder)) {
      const auto is_quoted = [&](char quote) {
        return script_.find(quote + path.filename().string() + quote) != std::string_view::npos;
      };
      if (is_quoted('"') || is_quoted('\'')) link(path);
    }
  }

  /// Links what `config`, which stands for a file in `folder`, names.
  void link_named(const fs::path& config, const fs::path& folder) {
    const auto names = names_in(config);
    // With `root: ..` in the file, its other paths may be relative to that.
    std::set<fs::path> bases{folder};
    for (const auto& name : names) {
      if (name.find_first_not_of("./") == std::string::npos && bases.size() < max_bases)
        bases.insert(normal_path(folder / name));
    }
    for (const auto& base : bases) {
      for (const auto& name : names) {
        for (const auto* extension : {"", ".yaml", ".yml", ".json", ".toml"}) {
          link_with_includes(normal_path(base / (name + extension)));
        }
      }
    }
  }

 private:
  [[nodiscard]] fs::path image(const fs::path& path) const { return root_ / path.relative_path(); }

  [[nodiscard]] bool is_project(const fs::path& folder) const {
    return is_within(run_dir_, folder) || is_within(fs::current_path(), folder);
  }

  void link_entries(const fs::path& folder) {
    for (const auto& path : visible_entries(folder)) link(path);
  }

  /// Returns whether the path can now be reached in the link tree.
  bool link(const fs::path& path) {
    std::error_code missing;
    const fs::path target = fs::canonical(path, missing);
    if (missing || is_project(target) || is_within(target, run_dir_)) return false;
    if (!fs::exists(image(path))) {
      make_real(path.parent_path());
      fs::create_symlink(path, image(path));
    } else if (fs::is_directory(image(path)) && !fs::equivalent(image(path), target)) {
      link_entries(path);
    }
    return true;
  }

  void link_with_includes(const fs::path& path) {
    if (!link(path)) return;
    if (has_config_extension(path) && fs::is_regular_file(path) && included_.size() < max_included_files &&
        included_.insert(path).second)
      link_named(path, path.parent_path());
  }

  fs::path root_;
  fs::path run_dir_;
  std::string_view script_;
  std::set<fs::path> included_;
};

}  // namespace

fs::path stand_in_path(const fs::path& original, const LinkTree& tree) {
  return fs::absolute(tree.root) / real_folder(original).relative_path() / original.filename();
}

fs::path write_stand_in(const fs::path& original, const std::string& text, const LinkTree& tree) try {
  const fs::path folder = real_folder(original);
  Linker linker(tree);
  linker.make_real(folder);
  fs::path copy = stand_in_path(original, tree);
  try {
    replace_file(copy, text, 0600);
  } catch (const Error&) {
    throw Error("cannot write " + copy.string(), "is the run directory's disk full or read-only?");
  }
  linker.link_neighbours(folder);
  linker.link_named(copy, folder);
  return copy;
} catch (const fs::filesystem_error& error) {
  throw Error(fmt::format("cannot copy {} into {}: {}", original.string(), tree.root.string(), error.code().message()),
              "the run directory must be writable, and able to hold symbolic links");
}

void remove_stand_in_links(const fs::path& run_dir) {
  std::error_code ignored;
  std::vector<fs::path> links;
  for (const auto& tree : visible_entries(run_dir / wrap_name)) {
    if (!tree.filename().string().starts_with(wrap_attempt_prefix) || is_link(tree)) continue;
    for (fs::recursive_directory_iterator entry(tree, ignored), end; entry != end; entry.increment(ignored)) {
      // One of ours stands at its target's own path under the tree. Any other is the trainer's.
      const fs::path original = "/" / entry->path().lexically_relative(tree);
      if (entry->is_symlink(ignored) && fs::read_symlink(entry->path(), ignored) == original) links.push_back(*entry);
    }
  }
  for (const auto& link : links) fs::remove(link, ignored);
}

}  // namespace supervise::supervisor
