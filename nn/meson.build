nn_public = include_directories('include')
public_headers += nn_public

parts += static_library('wick-nn',
  'activations.cpp', 'attention.cpp', 'cells.cpp', 'class_losses.cpp', 'convolution.cpp',
  'distributions.cpp', 'elementwise_losses.cpp', 'functional.cpp', 'group_norm.cpp', 'init.cpp',
  'layers.cpp', 'module.cpp', 'module_call.cpp', 'module_state.cpp', 'norms.cpp', 'pooling.cpp',
  'recurrent.cpp', 'resample.cpp', 'sequences.cpp', 'sliding.cpp', 'transformer.cpp',
  include_directories: nn_public, dependencies: ops_dep)
