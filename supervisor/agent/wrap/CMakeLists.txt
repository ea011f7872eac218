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
