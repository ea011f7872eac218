# Checks the compiler and every library before anything is built. A check that fails is only noted, so that a single
# error names all that is missing, and ends with the command that installs it.
#
# The top CMakeLists.txt calls supervise_find_compiler() before project() and supervise_find_requirements() after it. Each
# leaves the text of the error, if there is one, in supervise_missing_message.
include(${CMAKE_CURRENT_LIST_DIR}/install_command.cmake)
set(supervise_package_dir ${CMAKE_CURRENT_LIST_DIR})

set(supervise_data_home "$ENV{XDG_DATA_HOME}")
if(NOT supervise_data_home)
  set(supervise_data_home "$ENV{HOME}/.local/share")
endif()
set(SUPERVISE_CONDA_FOLDER "${supervise_data_home}/supervise/toolchain" CACHE PATH
    "The conda-forge environment that an error proposes, and that pip builds with if it exists")

# Notes one requirement, its package in each source, and whether it was found.
macro(supervise_note_requirement found what debian conda)
  # The conda-forge environment must be complete in itself, since its libraries do not mix with the system's.
  list(APPEND supervise_conda_packages ${conda})
  if(NOT (${found}))
    list(APPEND supervise_missing "${what}")
    list(APPEND supervise_missing_debian ${debian})
  endif()
endmacro()

# The two macros of dependencies.cmake. Nothing can be looked for without a compiler, nor a module without pkg-config.
macro(supervise_needs_package debian conda name)
  if(CMAKE_CXX_COMPILER_LOADED)
    find_package(${name} ${ARGN} QUIET)
  endif()
  string(JOIN " " supervise_what ${name} ${ARGN})
  string(REGEX REPLACE " (CONFIG|COMPONENTS)" "" supervise_what "${supervise_what}")
  string(REGEX REPLACE " ([0-9])" ">=\\1" supervise_what "${supervise_what}")
  string(REPLACE PkgConfig pkg-config supervise_what "${supervise_what}")
  supervise_note_requirement(${name}_FOUND "${supervise_what}" ${debian} ${conda})
  list(APPEND supervise_debian_packages ${debian})
endmacro()

macro(supervise_needs_module debian conda name module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  supervise_note_requirement("TARGET;PkgConfig::${name}" "${module}" ${debian} ${conda})
  list(APPEND supervise_debian_packages ${debian})
endmacro()

macro(supervise_find_compiler)
  set(supervise_missing_message "")
  # After the command that an error proposed, the same pip command must work, with nothing activated or exported.
  if(SKBUILD AND EXISTS "${SUPERVISE_CONDA_FOLDER}/conda-meta")
    message(STATUS "Building with the compiler and the libraries in ${SUPERVISE_CONDA_FOLDER}")
    set(ENV{CC} "${SUPERVISE_CONDA_FOLDER}/bin/gcc")
    set(ENV{CXX} "${SUPERVISE_CONDA_FOLDER}/bin/g++")
    list(PREPEND CMAKE_PREFIX_PATH "${SUPERVISE_CONDA_FOLDER}")
  endif()
  # project() would stop at a missing compiler, and say nothing of the libraries.
  if(SKBUILD AND NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
    set(supervise_compiler "$ENV{CXX}")
    if(NOT supervise_compiler)
      set(supervise_compiler c++)
    endif()
    get_filename_component(supervise_compiler "${supervise_compiler}" PROGRAM PROGRAM_ARGS supervise_compiler_flags)
    if(NOT EXISTS "${supervise_compiler}")
      supervise_find_requirements()
    endif()
  endif()
endmacro()

# Sets supervise_compiler_problem, to nothing if the compiler will do.
function(supervise_check_compiler)
  set(first_GNU 12)
  set(first_Clang 16)
  set(wanted "GCC ${first_GNU} or Clang ${first_Clang}, or later")
  set(problem "")
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    set(problem "a C++ compiler: ${wanted}")
  elseif(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${first_${CMAKE_CXX_COMPILER_ID}}")
    set(problem "${wanted} (${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION})")
  else()
    # Clang uses whichever libstdc++ the system has, and some systems lack the static one, which worker/c links.
    try_compile(works SOURCE_FROM_CONTENT runtime.cc [[
      #include <ranges>
      #include <string>
      #if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 12
      #error this libstdc++ is too old
      #endif
      int main(int, char** words) { return std::ranges::empty(std::string(words[0])); }
      ]] NO_CACHE CXX_STANDARD 20 LINK_OPTIONS -static-libstdc++)
    if(NOT works)
      set(problem "libstdc++ 12 or later, with its static library, for ${CMAKE_CXX_COMPILER}")
    endif()
  endif()
  set(supervise_compiler_problem "${problem}" PARENT_SCOPE)
endfunction()

macro(supervise_find_requirements)
  foreach(supervise_list missing missing_debian conda_packages)
    set(supervise_${supervise_list} "")
  endforeach()
  supervise_check_compiler()
  supervise_note_requirement("NOT;supervise_compiler_problem" "${supervise_compiler_problem}" g++ "gxx;sysroot_linux-64")
  # Only the command needs CLI11, so a program that links to us does not.
  supervise_needs_package(libcli11-dev cli11 CLI11)
  set(supervise_debian_packages "")
  include(${supervise_package_dir}/dependencies.cmake)
  supervise_note_requirement("TARGET;zstd_archive" libzstd.a libzstd-dev zstd-static)
  if(supervise_missing)
    supervise_describe_missing()
  endif()
endmacro()

# Sets the result to root, sudo or none. Asking sudo itself could prompt for a password, or alert an administrator.
function(supervise_root_access result)
  execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND id -nG OUTPUT_VARIABLE groups ERROR_QUIET)
  find_program(supervise_sudo sudo NO_CACHE)
  if(user STREQUAL "0")
    set(${result} root PARENT_SCOPE)
  elseif(supervise_sudo AND " ${groups}" MATCHES "[ -](sudo|sudoers|wheel|admin)[ \n]")
    set(${result} sudo PARENT_SCOPE)
  else()
    set(${result} none PARENT_SCOPE)
  endif()
endfunction()

# Gives conda-forge's packages the versions that the project is tested with.
function(supervise_pin_conda_packages result)
  file(READ ${supervise_package_dir}/../../../environment.yml environment)
  cmake_host_system_information(RESULT processor QUERY OS_PLATFORM)
  set(pinned "")
  foreach(package IN LISTS ARGN)
    if(environment MATCHES "- (${package}=[0-9.]+)")
      set(package ${CMAKE_MATCH_1})
    endif()
    list(APPEND pinned ${package})
  endforeach()
  if(NOT processor STREQUAL "x86_64")
    list(TRANSFORM pinned REPLACE linux-64 linux-${processor})
  endif()
  set(${result} ${pinned} PARENT_SCOPE)
endfunction()

# Sets supervise_missing_message. CMake wraps no line that is indented, so the command can be copied whole.
function(supervise_describe_missing)
  list(JOIN supervise_missing "\n  " missing)
  set(text "supervise cannot be built, because these were not found:\n  ${missing}\n")
  if(CMAKE_CROSSCOMPILING)
    set(supervise_missing_message "${text}Install them for the target system." PARENT_SCOPE)
    return()
  endif()

  cmake_host_system_information(RESULT system QUERY DISTRIB_ID)
  cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_ID)
  supervise_root_access(access)
  set(in_conda OFF)
  if(EXISTS "$ENV{CONDA_PREFIX}/conda-meta" OR (SKBUILD AND EXISTS "${SUPERVISE_CONDA_FOLDER}/conda-meta"))
    set(in_conda ON)
  endif()
  # In an activated environment, the tool is often a shell function, and only these variables name its program.
  find_program(supervise_conda_tool NAMES "$ENV{MAMBA_EXE}" "$ENV{CONDA_EXE}" micromamba mamba conda NO_CACHE)
  set(tool micromamba)
  if(supervise_conda_tool)
    set(tool "${supervise_conda_tool}")
  endif()
  supervise_pin_conda_packages(conda_packages ${supervise_conda_packages})
  supervise_install_command(install SYSTEM "${system}" RELEASE "${release}" ACCESS ${access}
    IN_CONDA ${in_conda} CONDA_TOOL "${tool}" CONDA_FOLDER "${SUPERVISE_CONDA_FOLDER}"
    DEBIAN ${supervise_missing_debian} CONDA ${conda_packages})

  set(next "configure again")
  if(SKBUILD)
    set(next "install supervise again")
  endif()
  if(install_source STREQUAL "conda-forge")
    if(NOT supervise_conda_tool)
      string(APPEND text "First get micromamba, which is one file and needs no root. ")
    endif()
    if(NOT SKBUILD)
      set(next "configure a new build folder with CC and CXX set to the environment's bin/gcc and bin/g++, and \
CMAKE_PREFIX_PATH to the environment")
    endif()
  elseif(supervise_compiler_problem)
    if(NOT SKBUILD)
      set(next "configure a new build folder")
    endif()
    string(APPEND next " with CC=gcc CXX=g++")
  endif()
  set(supervise_missing_message "${text}Run this command, and then ${next}:\n  ${install_command}" PARENT_SCOPE)
endfunction()
