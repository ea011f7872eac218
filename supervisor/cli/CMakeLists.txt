# The `supervise` command. parse_arguments() turns the command line into one Request, a plain struct for each
# subcommand, and main.cc passes that to the matching execute().
#
# Each subcommand has a CLI11 app: arguments.cc has the small ones, run_flags.cc a run's, and torchrun.cc adds torchrun's
# flags to that. `--help` gives a Help, which is read from the app's options, and from which package/ also makes the
# man page and the completions. Only those three files include CLI11, which is slow to compile.
add_library(supervise_arguments STATIC arguments.cc help.cc run_flags.cc torchrun.cc)
supervise_defaults(supervise_arguments)
target_compile_definitions(supervise_arguments PRIVATE SUPERVISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(supervise_arguments PUBLIC supervise::supervisor fmt::fmt PRIVATE CLI11::CLI11)
# A command line is parsed once, so optimising CLI11 further would only lengthen the build.
target_compile_options(supervise_arguments PRIVATE -O1)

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
  PRIVATE supervise_arguments supervise_drill supervise_report nlohmann_json::nlohmann_json)
set_target_properties(supervise supervise_arguments PROPERTIES UNITY_BUILD ${SUPERVISE_UNITY})
add_executable(supervise::supervise ALIAS supervise)
# The dependencies name some eighty libraries that nothing calls, and loading them would double the time to start.
target_link_options(supervise PRIVATE LINKER:--as-needed,--gc-sections)

add_subdirectory(drill)
add_subdirectory(report)
if(SUPERVISE_INSTALL AND NOT SKBUILD)
  add_subdirectory(package)
endif()
