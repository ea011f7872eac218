# `supervise drill` checks on a short job that a trainer resumes exactly, and that the remedies keep its recipe.
#
# drill.cc runs the job undisturbed, and then with kills (kills.h). Each run is a Trial, under a forked supervisor. It
# compares the two final checkpoints value by value (compare.h) or, for a trainer with no Worker, by their files and last
# line (output_digests.h). If they differ, a second undisturbed run shows whether the trainer is deterministic at all.
# Then each remedy gets a rehearsal (rehearsal.h): one more run, which is killed and restarted under that remedy.
# remedy_checks.h judges its samples and learning rates (training_record.h) and how far its weights drifted (drift.h).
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
