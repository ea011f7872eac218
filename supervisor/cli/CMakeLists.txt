# The `supervise` command. parse_arguments() turns the command line into one Request, a plain struct for each
# subcommand, and main.cc passes that to the matching execute().
#
# Each subcommand has a CLI11 app: arguments.cc has the small ones, run_flags.cc a run's, and torchrun.cc adds torchrun's
# flags to that. `--help` gives a Help, which is read from the app's options, and from which ../package also makes the
# man page and the completions. Only those three files include CLI11, which is slow to compile.
find_package(CLI11 REQUIRED)

add_library(supervise_arguments STATIC arguments.cc help.cc run_flags.cc torchrun.cc)
supervise_defaults(supervise_arguments)
set_property(SOURCE run_flags.cc PROPERTY COMPILE_DEFINITIONS SUPERVISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(supervise_arguments PUBLIC supervise::supervisor fmt::fmt PRIVATE supervise_wrap CLI11::CLI11)

add_executable(supervise
  checkpoints.cc
  explain.cc
  main.cc
  progress_bar.cc
  report.cc
  reset.cc
  runs.cc
  status.cc
  status_text.cc)
supervise_defaults(supervise)
target_link_libraries(supervise
  PRIVATE supervise_arguments supervise_drill supervise_report supervise_wrap nlohmann_json::nlohmann_json)
