# Reads the config file into Options. text_file.h turns a file as people save it into clean text, toml.h parses that,
# and config_file.h checks each key. values.h and ranks.h read the sizes, times and rank counts that flags share with
# it.
supervise_folder(config
  USES base policies
  LINKS PkgConfig::RE2 tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
