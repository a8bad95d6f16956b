tensor_public = include_directories('include')
public_headers += tensor_public
tensor_dep = declare_dependency(include_directories: [tensor_public, '.'], dependencies: core_dep)

parts += {'tensor': {'dependencies': [tensor_dep, json], 'sources': files(
  'print.cpp', 'ranked.cpp', 'state_dict.cpp', 'tensor.cpp', 'trace_output.cpp',
  'trace_summary.cpp')}}
