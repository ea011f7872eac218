# Wrapping adapts and resumes a trainer that does not link a Worker, through its command, environment and files alone.
# WrappedCommand is the way in.
#
# At the start of a run:
#   1. A Trainer (trainer.h) reads the command, the script's text and the config files, and picks the presets that
#      match. Nothing is run.
#   2. find_bindings() (binding.h) ties each knob to the option, variable or config key that holds its value.
#   3. A Resume (resume/resume.h) works out where the trainer saves, and how it is told to load a checkpoint.
#
# Before each attempt:
#   4. An Inventory (resume/inventory.h) finds the newest complete checkpoint that this run wrote.
#   5. A Rewrite (rewrite.h) collects the edits: the knobs' values, that checkpoint, and what the framework needs
#      (frameworks/). It gives the command to run, and writes edited copies of config files (files/), so that the user's
#      own stay as they are.
add_library(supervise_wrap STATIC
  binding.cc
  caveats.cc
  declarations.cc
  dry_run.cc
  find_bindings.cc
  recognised.cc
  rewrite.cc
  trainer.cc
  trainer_script.cc
  wrapped_command.cc
  files/document.cc
  files/json.cc
  files/stand_in.cc
  files/toml.cc
  files/yaml.cc
  frameworks/framework.cc
  frameworks/hugging_face.cc
  frameworks/lightning.cc
  frameworks/one_folder.cc
  resume/choose.cc
  resume/files.cc
  resume/integrity.cc
  resume/inventory.cc
  resume/keep_copies.cc
  resume/names.cc
  resume/old_run.cc
  resume/outlook.cc
  resume/ownership.cc
  resume/restart.cc
  resume/resume.cc
  resume/search.cc
  resume/set_aside.cc
  ../config/config_file.cc
  ../config/ranks.cc
  ../config/text_file.cc
  ../config/toml.cc
  ../config/values.cc)
supervise_defaults(supervise_wrap)
target_include_directories(supervise_wrap PUBLIC $<BUILD_INTERFACE:${supervise_SOURCE_DIR}/supervisor/include>)
target_link_libraries(supervise_wrap
  PUBLIC supervise::policies
  PRIVATE supervise_worker fmt::fmt nlohmann_json::nlohmann_json PkgConfig::RE2 PkgConfig::YAML tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
