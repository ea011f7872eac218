// A stand-in is an edited copy of one of the trainer's files. It has the original's name and lies in a link tree that
// copies the original's folders, where symbolic links make paths that are relative to it lead where they did.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace supervise::supervisor {

struct LinkTree {
  std::filesystem::path root;     ///< Stands for "/".
  std::filesystem::path run_dir;  ///< No link leads into it, or to a folder that holds it.
  std::string_view script = {};   ///< The trainer's source, which may name a file beside its config.
};

/// Where write_stand_in() puts the file.
std::filesystem::path stand_in_path(const std::filesystem::path& original, const LinkTree& tree);

/// Writes `text` as a stand-in for the original. It links what the text names, and what the config files among those
/// name in turn. It also links the original's neighbours that are not hidden, unless they are the whole project: the
/// folder that holds the working directory or the run directory. Throws Error.
std::filesystem::path write_stand_in(const std::filesystem::path& original, const std::string& text,
                                     const LinkTree& tree);

/// Removes the links of every attempt's link tree, so that an archive of the run directory holds only what is its own.
void remove_stand_in_links(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
