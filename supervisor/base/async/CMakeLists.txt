# The supervisor's two threads of control. The EventLoop waits for sockets, timers and signals, and its handlers never
# block. Work that may wait for a disk goes to the Background, which does it in order and posts the result back.
supervise_folder(async
  USES base)
