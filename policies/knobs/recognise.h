// What an option is for, judging by its name.
#pragma once

#include <optional>
#include <string_view>

#include "supervise/policy.h"

namespace supervise::policies {

/// The role of an option such as `--per_device_train_batch_size` or `data.numWorkers`. A name with any word in it that
/// is not understood has none: `--preprocessing_num_workers` and `--global-batch-size` are not knobs. Nor is a batch
/// under a group that is not known to be training's, such as `tokenizer.batch_size`.
std::optional<Role> recognise(std::string_view name);

/// `--micro-batch-size`. Next to it, a plain `--batch-size` is the global one.
bool names_micro_batch(std::string_view name);
/// `--global-batch-size`, from which a trainer works out its own accumulation.
bool names_global_batch(std::string_view name);
/// `--config`, `--cfg-file`.
bool names_config(std::string_view name);
/// `--output_dir`, `--save`, `--ckpt-dir`.
bool names_output_folder(std::string_view name);

}  // namespace supervise::policies
