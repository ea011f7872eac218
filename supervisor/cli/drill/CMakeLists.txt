# `supervise drill` checks on a short job that a trainer resumes exactly, and that the remedies keep its recipe.
#
# drill.cc runs the job undisturbed, and then with kills (kills.h). Each run is a Trial, under a forked supervisor. It
# compares the two final checkpoints value by value (compare.h) or, for a trainer with no Worker, by their files and last
# line (output_digests.h). If they differ, a second undisturbed run shows whether the trainer is deterministic at all.
# Then each remedy gets a rehearsal (rehearsal.h): one more run, which is killed and restarted under that remedy.
# remedy_checks.h judges its samples and learning rates (training_record.h) and how far its weights drifted (drift.h).
supervise_folder(drill
  USES supervisor worker
  LINKS nlohmann_json::nlohmann_json PkgConfig::RE2)
