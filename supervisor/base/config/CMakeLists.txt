# Reads the config file into Options. text_file.h turns a file as people save it into clean text, toml.h parses that,
# and config_file.h checks each key. values.h and ranks.h read the sizes, times and rank counts that flags share with
# it.
supervise_folder(config
  USES base policies
  LINKS PkgConfig::RE2 tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})

# The presets are compiled in as string literals, which preset_files.h reads.
set(presets "")
file(GLOB files CONFIGURE_DEPENDS ${supervise_SOURCE_DIR}/policies/presets/*.toml)
foreach(file IN LISTS files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND presets "R\"toml(${text})toml\",\n")
endforeach()
file(CONFIGURE OUTPUT presets.inc CONTENT "@presets@" @ONLY)
target_include_directories(supervise_config PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
