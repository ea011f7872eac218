target_sources(supervise_supervisor PRIVATE writer.cc)
