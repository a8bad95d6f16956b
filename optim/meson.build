optim_public = include_directories('include')
public_headers += optim_public

parts += static_library('wick-optim',
  'clip.cpp', 'lbfgs.cpp', 'optimizer.cpp', 'plateau.cpp', 'schedule.cpp', 'updates.cpp',
  include_directories: optim_public, dependencies: ops_dep)
