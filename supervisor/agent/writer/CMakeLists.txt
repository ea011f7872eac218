target_sources(supervise_supervisor PRIVATE
  library_pages.cc writer.cc)
