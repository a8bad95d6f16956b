# The ops have no public header of their own: tensor/include/wick/ declares them.
ops_dep = declare_dependency(include_directories: '.', dependencies: autograd_dep)

parts += {'ops': {'dependencies': ops_dep, 'sources': files(
  'assemble.cpp', 'binary.cpp', 'compare.cpp', 'creation.cpp', 'cumprod.cpp', 'einsum.cpp',
  'indexing.cpp', 'matmul.cpp', 'multinomial.cpp', 'pointwise.cpp', 'random.cpp', 'reduce.cpp',
  'rows.cpp', 'softmax.cpp', 'statistics.cpp', 'transfer.cpp', 'trigonometry.cpp', 'unary.cpp',
  'views.cpp', 'write.cpp')}}
