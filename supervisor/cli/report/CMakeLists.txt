# `supervise report` writes one self-contained HTML page about a run, with no scripts and no outside resources.
#
# report.cc reads the run directory into a RunData, and fills the page's layout with the sections that sections.h
# declares. Charts are inline SVG: plot.h draws series of points, on the scales of axis.h. For a trainer that reports no
# loss, printed_loss.h finds it in the logs. Any text that comes from the run passes through text() in html.h, which
# escapes it and masks secrets.

# The style sheet is compiled in as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS style.css)
file(READ style.css text)
file(CONFIGURE OUTPUT style.inc CONTENT "R\"css(@text@)css\"\n" @ONLY)

supervise_folder(report USES monitoring)
target_include_directories(supervise_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(supervise_report PRIVATE SUPERVISE_VERSION="${PROJECT_VERSION}")
