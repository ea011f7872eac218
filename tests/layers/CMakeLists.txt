# Links the whole of each library with only the libraries that it declares. A call into any other is an undefined symbol.
add_library(layer_main OBJECT main.cc)
supervise_defaults(layer_main)
get_property(libraries GLOBAL PROPERTY SUPERVISE_LIBRARIES)
foreach(name IN LISTS libraries)
  add_executable(${name}_layer $<TARGET_OBJECTS:layer_main>)
  target_link_libraries(${name}_layer PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,supervise_${name}>)
endforeach()
