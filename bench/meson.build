# Those that neither a test nor tests/on_gpu runs are built only when they are asked for.
on_demand = []
bench = {'override_options': ['unity=off']}

foreach name : ['wick_ops', 'wick_step']
  executable(name, name + '.cpp', dependencies: wick_dep, kwargs: bench)
endforeach
example_models = include_directories('../examples')
executable('wick_models', 'wick_models.cpp', include_directories: example_models,
           dependencies: wick_dep, kwargs: bench)
wick_nodes = executable('wick_nodes', 'wick_nodes.cpp', include_directories: example_models,
                        dependencies: wick_dep,  # it counts on the emulator, and times nothing
                        build_by_default: has_cuda,
                        override_options: ['optimization=0', 'unity=off'])
# Its peer, the same models in Eigen, is built for this very processor.
if not meson.is_cross_build()
  on_demand += executable('wick_frozen', 'wick_frozen.cpp', dependencies: [wick_dep, eigen],
    kwargs: bench, build_by_default: false,
    cpp_args: cpp.get_supported_arguments('-march=native', '-Wno-maybe-uninitialized',
                                          '-Wno-uninitialized'))
endif
if is_linux
  on_demand += executable('wick_export', 'wick_export.cpp', dependencies: [wick_dep, dependency('dl')],
                          kwargs: bench, build_by_default: false)
endif
foreach name : ['data_parallel_step', 'wick_threads']
  on_demand += executable(name, name + '.cpp', dependencies: [wick_dep, threads],
                          kwargs: bench, build_by_default: false)
endforeach

# The conformance tables are compiled again here, since the tests build them without optimisation.
tables = '../tests/conformance'
on_demand += executable('wick_every_op', 'wick_every_op.cpp', tables / 'table.cpp',
  tables / 'nn_table.cpp', tables / 'ops_table.cpp', tables / 'optim_table.cpp',
  include_directories: tables, dependencies: [wick_dep, json, fmt], kwargs: bench,
  build_by_default: false)

if has_remote
  on_demand += executable('wick_remote', 'wick_remote.cpp', dependencies: [wick_dep, remote_dep],
                          kwargs: bench, build_by_default: false)
endif
alias_target('benchmarks', on_demand)
