# supervise_folder(<name> [RECURSE] USES <our library>... LINKS <other library>...) makes the calling folder's sources the
# library supervise::<name>. tests/layers links each with only what it names here, so a call across a layer fails there.
function(supervise_folder name)
  cmake_parse_arguments(arg RECURSE "" "USES;LINKS" ${ARGN})
  if(arg_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cc)
  endif()
  supervise_library(${name} ${supervise_SOURCE_DIR}/supervisor ${sources})
  list(TRANSFORM arg_USES PREPEND supervise::)
  target_link_libraries(supervise_${name} PUBLIC ${arg_USES} $<BUILD_INTERFACE:Boost::headers> PRIVATE ${arg_LINKS})
endfunction()

# From the lowest layer up. docs/architecture.md has the picture.
foreach(folder base protocol run_dir worker coordinator agent launch cli python)
  add_subdirectory(${folder})
endforeach()
