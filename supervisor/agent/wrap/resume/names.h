// What the name of a file or a folder suggests about it. Nothing here touches the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace supervise::supervisor {

/// How much something looks like a checkpoint to resume from.
enum class Likeness {
  none,
  part,      ///< `optimizer.pt`: worth keeping, but nothing to resume from.
  doubtful,  ///< `best.pt`, which often has no optimizer in it, or a link or pointer to another.
  text,      ///< `ckpt_3.json`, which beside real tensors is only a note on them.
  tensors,   ///< `model.pt`
  named,     ///< `checkpoint-40`, `last.pt`, or whatever a pattern asked for.
};

Likeness likeness_of_file(const std::string& name);
/// Whether a folder's name allows it to be a checkpoint, as `step_40` and `40` do.
bool may_name_checkpoint_folder(const std::string& name);
/// For such a folder, from the names directly in it. It is none for a folder of images, or one that holds a whole run.
Likeness likeness_of_folder(const std::string& name, const std::vector<std::string>& entries);
/// Whether a folder's name, such as `eval` or `cache`, suggests that the tensors in it are no training state.
bool names_side_folder(const std::string& name);
/// Whether a file is one of a mirror's objects, whose name ends like that of the checkpoint that it is a copy of.
bool names_mirror_object(const std::string& name);
/// Whether a file holds results, logs or media, which a resume does not need.
bool names_report(const std::string& name);

struct Counter {
  std::int64_t value = 0;
  bool is_step = false;  ///< Otherwise it may be an epoch.
};

/// The step or the epoch in a name.
std::optional<Counter> counter_in(const std::string& name);
/// The name without its rank, as `ckpt_9.pt` for `ckpt_9_rank1.pt`. Nothing if it has none.
std::optional<std::string> without_rank(const std::string& name);
/// A name or a path without its numbers and random ids, which is the same for all checkpoints of a series.
std::string name_template(const std::filesystem::path& path);
/// What a name starts with that is no usual word for checkpoints, such as "resnet" in `resnet_epoch_3.pt`.
std::string model_name_in(const std::string& name);
/// Whether two folders first differ in a number that counts through one run, as `stage1` and `stage2` do.
bool differ_by_stage(const std::filesystem::path& one, const std::filesystem::path& other);

}  // namespace supervise::supervisor
