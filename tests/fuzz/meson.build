# Only `run` builds these, with Clang. In other builds they are named for clang-tidy and editors.
on_demand = {'build_by_default': false, 'override_options': quick_build + ['unity=off']}

needs_of = {'csv': [], 'idx': [], 'image': [], 'npy': [], 'npz': [], 'safetensors': [], 'shards': []}
if cli11.found() and pcre2.found()
  needs_of += {'bpe': declare_dependency(include_directories: '../../examples',
                                         dependencies: [json, tokenizer])}
endif
if has_remote
  needs_of += {'remote': remote_dep}
  executable('remote_seeds', 'remote_seeds.cpp', dependencies: [wick_dep, remote_dep],
             kwargs: on_demand)
endif
if has_images
  executable('seeds', 'seeds.cpp', dependencies: [support, zlib, codecs], kwargs: on_demand)
endif

foreach name, needs : needs_of
  executable(name, name + '.cpp', dependencies: [support, needs], cpp_args: coverage,
             link_args: '-fsanitize=fuzzer', kwargs: on_demand)
endforeach
