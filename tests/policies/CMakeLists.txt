supervise_test(diagnosis_test
  SOURCES diagnosis/corpus_test.cc diagnosis/diagnose_test.cc diagnosis/explain_test.cc diagnosis/report_test.cc
  LIBRARIES supervise::policies nlohmann_json::nlohmann_json)

add_subdirectory(decision)
