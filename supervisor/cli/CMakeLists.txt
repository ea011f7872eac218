find_package(CLI11 REQUIRED)

add_executable(supervise
  arguments.cc
  checkpoints.cc
  explain.cc
  main.cc
  parsing.cc
  progress_bar.cc
  report.cc
  reset.cc
  run_flags.cc
  runs.cc
  status.cc
  status_text.cc
  torchrun.cc)
supervise_defaults(supervise)
set_property(SOURCE run_flags.cc PROPERTY COMPILE_DEFINITIONS SUPERVISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(supervise
  PRIVATE supervise::supervisor supervise_drill supervise_report supervise_wrap CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
