# The connections between nodes. The head node's Roster gathers the followers, and each follower's Uplink calls until it
# is admitted. Both ends of a connection are a NodeLink, which notices silence, over a Cipher, which seals each message
# with keys from the run's secret.
supervise_folder(network
  USES agent transport)
