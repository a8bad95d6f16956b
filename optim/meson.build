optim_public = include_directories('include')
public_headers += optim_public
optim_dep = declare_dependency(include_directories: [optim_public, '.'], dependencies: ops_dep)

parts += {'optim': {'dependencies': optim_dep, 'sources': files(
  'clip.cpp', 'lbfgs.cpp', 'optimizer.cpp', 'plateau.cpp', 'schedule.cpp', 'updates.cpp')}}
