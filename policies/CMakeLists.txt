# What to make of a failure, as pure functions. diagnosis/ turns evidence (endings, output and memory figures) into a
# Diagnosis, and decision/ turns that and the run's earlier failures into a Decision. knobs/ reads command lines for the
# settings that a decision may change, and presets/ lists those of popular trainers.

# The tables of messages are plain text, compiled in as string literals.
foreach(table activities frames signatures/1-lookalikes signatures/2-resources signatures/3-faults signatures/4-endings)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/diagnosis/data/${table}.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  file(CONFIGURE OUTPUT tables/${table}.inc CONTENT "R\"table(@text@)table\"\n" @ONLY)
endforeach()

# What reading a journal takes: the names of causes, phases and roles, and the arithmetic of knobs. A rank needs no
# more, and so links no RE2.
supervise_library(names ${CMAKE_CURRENT_SOURCE_DIR} names.cc decision/recipe.cc decision/remedies.cc)

supervise_library(policies ${CMAKE_CURRENT_SOURCE_DIR}
  decision/advice.cc
  decision/decide.cc
  decision/default_policy.cc
  decision/history.cc
  decision/lift.cc
  decision/memory.cc
  decision/regression.cc
  diagnosis/advice.cc
  diagnosis/batch_sizes.cc
  diagnosis/device_figures.cc
  diagnosis/diagnose.cc
  diagnosis/explain.cc
  diagnosis/log_reader.cc
  diagnosis/memory.cc
  diagnosis/position.cc
  diagnosis/report.cc
  diagnosis/root_cause.cc
  diagnosis/signatures.cc
  diagnosis/skimmer.cc
  diagnosis/stack.cc
  diagnosis/stack_phase.cc
  diagnosis/supervisor_log.cc
  diagnosis/wording.cc
  diagnosis/text/excerpt.cc
  diagnosis/text/line_splitter.cc
  diagnosis/text/pattern.cc
  diagnosis/text/prefix.cc
  diagnosis/text/size_phrase.cc
  diagnosis/text/table.cc
  knobs/command_line.cc
  knobs/knob_spec.cc
  knobs/recognise.cc
  knobs/shell.cc
  knobs/spelling.cc)
target_include_directories(supervise_policies PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(supervise_policies PUBLIC supervise::names PRIVATE PkgConfig::RE2 nlohmann_json::nlohmann_json)
