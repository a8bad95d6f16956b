plots_public = include_directories('include')
public_headers += plots_public
plots_dep = declare_dependency(include_directories: plots_public, dependencies: data_dep)

if get_option('plots').disabled()
  left_out += {'plots': 'the option plots'}
  parts += {'plots': {'dependencies': plots_dep, 'sources': files('absent.cpp')}}
  subdir_done()
endif

parts += {'plots': {'dependencies': plots_dep, 'cpp_args': at_most_o1, 'sources': files(
  'axis.cpp', 'curve.cpp', 'curve_chart.cpp', 'curve_svg.cpp')}}
