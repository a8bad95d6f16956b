compile_public = include_directories('include')
public_headers += compile_public
compile_dep = declare_dependency(include_directories: compile_public, dependencies: core_dep)

parts += static_library('wick-compile',
  'freezer.cpp', 'fusion.cpp', 'liveness.cpp', 'memory.cpp', 'plan.cpp', 'queue.cpp', 'recording.cpp',
  'row_runs.cpp', 'splice.cpp', 'splice_totals.cpp',
  dependencies: compile_dep)
