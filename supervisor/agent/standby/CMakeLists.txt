# Warm restarts for Python trainers (--standby). Most of a restart is spent on imports, so they are done in advance.
#
# Every rank loads a start-up hook (python/hook/, sent by hook.h), which reports its imports over a socket (hook_link.h).
# For each rank, Standby then starts the same command again. In that process, the standby, the hook imports the reported
# libraries and waits before the script (standby_process.h). A restart sends it the new arguments and variables, and the
# hook returns, so that the interpreter runs the script as usual. A ready standby forks a successor, which becomes the
# next standby without importing anything. Whenever an early import could change what the script sees, the library is
# left out, or the rank starts cold. docs/wrapping.md has the rules.
supervise_folder(standby
  USES processes)

# The hook's Python files are compiled in as string literals.
set(hook ${supervise_SOURCE_DIR}/supervisor/python/hook)
set(files "")
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${hook} ${hook}/*.py)
foreach(name IN LISTS names)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hook}/${name})
  file(READ ${hook}/${name} text)
  string(APPEND files "{\"${name}\", R\"python(${text})python\"},\n")
endforeach()
file(CONFIGURE OUTPUT hook_files.inc CONTENT "@files@" @ONLY)
target_include_directories(supervise_standby PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
