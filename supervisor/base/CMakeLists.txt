# Small helpers that know nothing of training runs: system calls, units, times, JSON for plain structs, and the masking
# of secrets. Ranks link this too, so what needs a heavy library has a sub-folder of its own.
supervise_folder(base
  USES checkpoint names
  LINKS Threads::Threads nlohmann_json::nlohmann_json)

add_subdirectory(async)
add_subdirectory(config)
