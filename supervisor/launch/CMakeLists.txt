target_sources(supervise_supervisor PRIVATE
  entry.cc
  follower.cc
  owner.cc)
