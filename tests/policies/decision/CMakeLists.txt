find_package(rapidcheck REQUIRED)

supervise_test(decision_test
  SOURCES command_line_test.cc policy_test.cc properties_test.cc recipe_test.cc rescue_test.cc
  LIBRARIES supervise::policies rapidcheck)
