# The ops have no public header of their own: tensor/include/wick/ declares them.
ops_dep = declare_dependency(include_directories: '.', dependencies: autograd_dep)

parts += static_library('wick-ops',
  'assemble.cpp', 'binary.cpp', 'compare.cpp', 'creation.cpp', 'cumprod.cpp', 'einsum.cpp',
  'freeze.cpp', 'indexing.cpp', 'matmul.cpp', 'multinomial.cpp', 'pointwise.cpp', 'random.cpp',
  'reduce.cpp', 'rows.cpp', 'softmax.cpp', 'statistics.cpp', 'transfer.cpp', 'trigonometry.cpp',
  'unary.cpp', 'views.cpp', 'write.cpp',
  dependencies: ops_dep)
