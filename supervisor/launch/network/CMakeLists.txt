target_sources(supervise_supervisor PRIVATE
  agent.cc
  cipher.cc
  command_merge.cc
  joint_writer.cc
  leader.cc
  merge.cc
  messages.cc
  node_link.cc
  roster.cc
  secret.cc
  tcp.cc
  uplink.cc)
