supervise_folder(wrap RECURSE
  USES config run_dir
  LINKS nlohmann_json::nlohmann_json PkgConfig::RE2 PkgConfig::YAML tomlplusplus::tomlplusplus)
