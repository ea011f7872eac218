target_sources(supervise_supervisor PRIVATE
  background.cc
  event_loop.cc
  reaper.cc)
