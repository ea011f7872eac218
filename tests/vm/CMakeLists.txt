add_executable(hog hog.cc)
supervise_defaults(hog)
