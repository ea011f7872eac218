add_library(supervise_drill STATIC
  compare.cc
  drill.cc
  kills.cc
  leavings.cc
  trial.cc)
supervise_defaults(supervise_drill)
target_link_libraries(supervise_drill PUBLIC supervise::supervisor PRIVATE supervise_wrap fmt::fmt PkgConfig::RE2)
