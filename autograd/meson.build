autograd_public = include_directories('include')
public_headers += autograd_public
autograd_dep = declare_dependency(include_directories: [autograd_public, '.'],
                                  dependencies: tensor_dep)

parts += {'autograd': {'dependencies': autograd_dep, 'sources': files(
  'backward.cpp', 'backward_functions.cpp', 'custom_function.cpp', 'engine.cpp', 'grad.cpp',
  'gradcheck.cpp', 'gradient_sum.cpp', 'in_place.cpp', 'jacobian.cpp', 'off_tape.cpp', 'op.cpp',
  'picture.cpp', 'tape.cpp', 'user_gradients.cpp')}}
