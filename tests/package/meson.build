project('first', 'cpp', default_options: ['cpp_std=c++20'])

executable('first', 'first.cpp', dependencies: dependency('wick'))
