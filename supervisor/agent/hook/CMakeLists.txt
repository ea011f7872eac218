# Gets into every Python process of the pool, and hears what those that train have to say.
#
# Hook puts the Python code in python/hook/ on PYTHONPATH, with the place of the `supervise` package that came with this
# command (package.h). ObserverServer is the agent's end of the connections that the hook makes from inside a trainer.
supervise_folder(hook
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
target_include_directories(supervise_hook PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
