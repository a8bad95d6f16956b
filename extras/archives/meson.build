archives_public = include_directories('include')
public_headers += archives_public
archives_dep = declare_dependency(include_directories: archives_public, dependencies: data_dep)

has_archives = not get_option('archives').disabled()
if not has_archives
  left_out += {'archives': 'the option archives'}
endif
parts += {'shards': {'dependencies': [archives_dep, json], 'cpp_args': at_most_o1,
                     'sources': files(has_archives ? 'shards.cpp' : 'shards_absent.cpp')}}

libzip = dependency('libzip', version: '>=1.2', include_type: 'system',
                    required: get_option('npz').require(has_archives,
                                                        error_message: 'npz is part of archives'))
if not libzip.found()
  left_out += {'npz': 'the options archives and npz, and libzip'}
endif
links += libzip
parts += {'npz': {'dependencies': [archives_dep, json, libzip], 'cpp_args': at_most_o1,
  'sources': libzip.found() ? files('npz.cpp', 'save_npz.cpp') : files('npz_absent.cpp')}}
