add_library(supervise_drill STATIC
  compare.cc
  drift.cc
  drill.cc
  kills.cc
  output_digests.cc
  rehearsal.cc
  remedy_checks.cc
  training_record.cc
  trial.cc
  trial_result.cc)
supervise_defaults(supervise_drill)
target_link_libraries(supervise_drill
  PUBLIC supervise::supervisor
  PRIVATE supervise_wrap fmt::fmt nlohmann_json::nlohmann_json PkgConfig::RE2)
