optim_public = include_directories('include')
public_headers += optim_public
optim_dep = declare_dependency(include_directories: [optim_public, '.'],
                               dependencies: [ops_dep, nn_dep, data_dep])

# `fit` trains a module on batches, and replays a plan.
parts += {'optim': {'dependencies': [optim_dep, plans_dep], 'sources': files(
  'clip.cpp', 'fit.cpp', 'lbfgs.cpp', 'optimizer.cpp', 'plateau.cpp', 'recorded_update.cpp',
  'schedule.cpp', 'updates.cpp')}}
