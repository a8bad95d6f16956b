compile_public = include_directories('include')
public_headers += compile_public
compile_dep = declare_dependency(include_directories: compile_public, dependencies: core_dep)
# The private headers, for `freeze` and `fit`.
plans_dep = declare_dependency(include_directories: '.', dependencies: compile_dep)

parts += {'compile': {'dependencies': compile_dep, 'sources': files(
  'fusion.cpp', 'liveness.cpp', 'memory.cpp', 'plan.cpp', 'queue.cpp', 'recording.cpp',
  'batch_tiling.cpp', 'program_fusion.cpp', 'reduction_fusion.cpp', 'replay.cpp',
  'profile.cpp')}}
