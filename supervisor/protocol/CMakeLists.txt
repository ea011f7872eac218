# Every message between two parts of a run, and the types in those messages. All are plain structs in a std::variant.
#
# orders.h and reports.h are the coordinator's whole edge, and cluster_messages.h carries them between nodes.
# worker_messages.h is what a rank's Worker and the coordinator say to each other, and writer_messages.h is for the
# writer process. Both go over a local Channel, which can pass descriptors. events.h is what the journal stores. A step
# costs no message: the Worker writes it to a page of shared memory (heartbeat_page.h).
supervise_folder(protocol
  USES base
  LINKS nlohmann_json::nlohmann_json)
# A rank needs none of these, so they get an object file of their own.
set_property(SOURCE cluster_messages.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(transport)
