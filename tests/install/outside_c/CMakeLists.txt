# A user's project in C, which needs none of the libraries that supervise was built with.
cmake_minimum_required(VERSION 3.25)
project(outside_c LANGUAGES C)

find_package(supervise 0.1 REQUIRED COMPONENTS c)
add_executable(train train.c)
target_compile_options(train PRIVATE -std=c99 -Wall -Wextra -pedantic -Werror)
target_link_libraries(train PRIVATE supervise::c)
