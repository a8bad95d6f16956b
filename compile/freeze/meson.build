freeze_public = include_directories('include')
public_headers += freeze_public
freeze_dep = declare_dependency(include_directories: freeze_public,
                                dependencies: [ops_dep, plans_dep, cpu_dep])

parts += {'freeze': {'dependencies': freeze_dep, 'cpp_args': at_most_o2, 'sources': files(
  'freeze.cpp', 'freezer.cpp')}}
