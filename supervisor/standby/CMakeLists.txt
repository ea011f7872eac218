target_sources(supervise_supervisor PRIVATE
  hook.cc
  hook_link.cc
  import_list.cc
  python_command.cc
  standby.cc
  standby_process.cc
  suggestion.cc)

# The hook's Python files are compiled in as string literals.
set(files "")
foreach(name sitecustomize _supervise_standby/__init__ _supervise_standby/generators _supervise_standby/gpu
             _supervise_standby/inputs _supervise_standby/invocation _supervise_standby/libraries
             _supervise_standby/link _supervise_standby/preloader _supervise_standby/recorder
             _supervise_standby/spare _supervise_standby/store)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/hook/${name}.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(APPEND files "{\"${name}.py\", R\"python(${text})python\"},\n")
endforeach()
file(CONFIGURE OUTPUT hook_files.inc CONTENT "@files@" @ONLY)
set_property(SOURCE hook.cc TARGET_DIRECTORY supervise_supervisor PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
