# Chooses the one command that installs what a build lacks. It only computes, so tests can ask it about any system.
#
# supervise_install_command(<prefix> SYSTEM <ID in os-release> RELEASE <VERSION_ID> ACCESS <root|sudo|none>
#                           IN_CONDA <bool> CONDA_TOOL <program> CONDA_FOLDER <folder>
#                           DEBIAN <package>... CONDA <package>...)
#
# sets <prefix>_command, and <prefix>_source to apt or conda-forge.
function(supervise_install_command prefix)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SYSTEM;RELEASE;ACCESS;IN_CONDA;CONDA_TOOL;CONDA_FOLDER" "DEBIAN;CONDA")
  # Debian's testing and unstable have no number.
  if(arg_SYSTEM STREQUAL "debian" AND NOT arg_RELEASE)
    set(arg_RELEASE 999)
  endif()
  # Earlier releases have too old a compiler, Boost or zstd. Other systems get conda-forge, since their packages may
  # not be enough: an HDF5 without a pkg-config file is common.
  set(first_debian 12)
  set(first_ubuntu 24.04)
  set(sudo "")
  if(arg_ACCESS STREQUAL "sudo")
    set(sudo "sudo ")
  endif()

  if(arg_IN_CONDA OR arg_ACCESS STREQUAL "none" OR NOT DEFINED first_${arg_SYSTEM}
     OR "${arg_RELEASE}" VERSION_LESS "${first_${arg_SYSTEM}}")
    # An environment of its own, so that nothing changes in the one that the user trains in.
    set(source conda-forge)
    set(verb create)
    if(EXISTS "${arg_CONDA_FOLDER}/conda-meta")
      set(verb install)
    endif()
    supervise_shell_word(tool "${arg_CONDA_TOOL}")
    supervise_shell_word(folder "${arg_CONDA_FOLDER}")
    set(command "${tool} ${verb} -p ${folder} --override-channels -c conda-forge")
    set(packages ${arg_CONDA})
  else()
    set(source apt)
    set(command "${sudo}apt-get update && ${sudo}apt-get install")
    set(packages ${arg_DEBIAN})
    # Debian 12's default Boost is too old. From these releases on, Boost.Process is a library in a package of its own.
    set(process_debian 14)
    set(process_ubuntu 25.10)
    if(arg_RELEASE VERSION_GREATER_EQUAL process_${arg_SYSTEM})
      list(TRANSFORM packages REPLACE "^libboost1.81-dev$" "libboost-dev;libboost-process-dev")
    elseif(NOT arg_RELEASE VERSION_EQUAL 12)
      list(TRANSFORM packages REPLACE "^libboost1.81-dev$" libboost-dev)
    endif()
  endif()
  list(REMOVE_DUPLICATES packages)
  list(JOIN packages " " packages)
  set(${prefix}_command "${command} ${packages}" PARENT_SCOPE)
  set(${prefix}_source ${source} PARENT_SCOPE)
endfunction()

# Quotes a word for the shell, if it needs that.
function(supervise_shell_word result word)
  if(word MATCHES "[^A-Za-z0-9_./+-]")
    string(REPLACE "'" "'\\''" word "${word}")
    set(word "'${word}'")
  endif()
  set(${result} "${word}" PARENT_SCOPE)
endfunction()
