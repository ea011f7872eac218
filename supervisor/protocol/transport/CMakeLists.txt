# How bytes cross the network: TCP sockets, and a Cipher that seals each message with keys from a shared secret. The
# supervisors' own connections (launch/network/) are built on these, and so is a SlotConnection, over which a rank reads
# a snapshot from another node's memory.
supervise_folder(transport
  USES protocol
  LINKS PkgConfig::sodium)
