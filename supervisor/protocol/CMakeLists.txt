target_sources(supervise_worker PRIVATE
  channel.cc
  heartbeat_page.cc
  messages.cc)
