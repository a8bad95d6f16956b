export_public = include_directories('include')
public_headers += export_public
export_dep = declare_dependency(include_directories: export_public,
                                dependencies: [data_dep, freeze_dep])

if get_option('export').disabled()
  left_out += {'export': 'the option export'}
  parts += {'export': {'dependencies': export_dep, 'sources': files('absent.cpp')}}
  subdir_done()
endif

parts += {'export': {'dependencies': export_dep, 'cpp_args': at_most_o1, 'sources': files(
  'export.cpp', 'expression.cpp', 'printer.cpp')}}
