nn_public = include_directories('include')
public_headers += nn_public
nn_dep = declare_dependency(include_directories: [nn_public, '.'], dependencies: ops_dep)

parts += {'nn': {'dependencies': nn_dep, 'cpp_args': at_most_o2, 'sources': files(
  'activations.cpp', 'attention.cpp', 'attention_chunks.cpp',
  'cells.cpp', 'class_losses.cpp', 'convolution.cpp', 'convolution_modules.cpp',
 
  'distributions.cpp', 'elementwise_losses.cpp', 'functional.cpp', 'batch_norm.cpp', 'init.cpp',
  'layers.cpp', 'module.cpp', 'module_call.cpp', 'module_state.cpp', 'norms.cpp', 'pooling.cpp',
  'recurrent.cpp', 'replaced_parameters.cpp',
  'resample.cpp', 'sequences.cpp', 'sliding.cpp', 'transformer.cpp')}}
