target_sources(supervise_policies PRIVATE
  advice.cc
  breakage.cc
  decide.cc
  default_policy.cc
  memory.cc
  streak.cc
  ../knobs/command_line.cc
  ../knobs/knob_spec.cc
  ../knobs/recognise.cc
  ../knobs/shell.cc
  ../knobs/spelling.cc
  ../presets/presets.cc)
