# Wrapping adapts and resumes a trainer that does not link a Worker, through its command, environment and files alone.
# WrappedCommand is the way in.
#
# At the start of a run:
#   1. A Trainer (trainer.h) reads the command, the script's text and the config files, and picks the presets that
#      match. Nothing is run.
#   2. find_bindings() (binding.h) ties each knob to the option, variable or config key that holds its value.
#   3. A Resume (resume/resume.h) works out where the trainer saves, and how it is told to load a checkpoint.
#
# Once the hook has reported how the process that trains was started, those three steps are done again with that
# Invocation: with the parser's real options, and with that process's own command if ours does not hold it.
#
# Before each attempt:
#   4. An Inventory (resume/inventory.h) finds the newest complete checkpoint that this run wrote.
#   5. A Rewrite (rewrite.h) collects the edits: the knobs' values, that checkpoint, and what the framework needs
#      (frameworks/). It gives the command to run, and writes edited copies of config files (files/), so that the user's
#      own stay as they are.
supervise_folder(wrap RECURSE
  USES config run_dir
  LINKS nlohmann_json::nlohmann_json PkgConfig::RE2 PkgConfig::YAML tomlplusplus::tomlplusplus)
