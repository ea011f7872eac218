# The style sheet is compiled in as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS style.css)
file(READ style.css text)
file(CONFIGURE OUTPUT style.inc CONTENT "R\"css(@text@)css\"\n" @ONLY)

add_library(supervise_report STATIC
  axis.cc
  failures.cc
  figures.cc
  html.cc
  plot.cc
  printed_loss.cc
  report.cc
  timeline.cc)
supervise_defaults(supervise_report)
target_include_directories(supervise_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_property(SOURCE report.cc PROPERTY COMPILE_DEFINITIONS SUPERVISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(supervise_report PUBLIC supervise::supervisor PRIVATE fmt::fmt)
