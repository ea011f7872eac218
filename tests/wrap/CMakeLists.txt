find_package(rapidcheck REQUIRED)

supervise_test(wrap_test
  SOURCES claims_test.cc config_edit_test.cc config_test.cc knobs_test.cc presets_test.cc
  LIBRARIES supervise_wrap rapidcheck)

supervise_test(resume_test
  SOURCES keep_copies_test.cc resume_properties_test.cc resume_test.cc
  LIBRARIES supervise_wrap rapidcheck)
