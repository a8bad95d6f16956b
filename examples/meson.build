# Only gpt's tokenizer needs PCRE2. Without it, gpt still trains, and continues token ids.
pcre2 = dependency('libpcre2-8', required: false, include_type: 'system')
tokenizer = pcre2.found() ? declare_dependency(dependencies: pcre2, compile_args: '-DHAS_PCRE2') : []
if not pcre2.found()
  left_out += {'text in the gpt example': 'PCRE2'}
endif

# Each example, with the parts of the library that it needs besides `common_parts`.
parts_of = {
  'cnn': [],
  'csv_mlp': ['tables', 'plots'],
  'custom_op': [],
  'data_parallel': ['distributed'],
  'fashion_mnist': ['plots'],
  'forward_pass': [],
  'gpt': ['shards'],
  'physics': ['plots'],
  'ppo': ['export', 'freeze', 'plots'],
  'sweep': ['plots'],
  'tour': [],
  'trace_tour': [],
  'vae': ['images', 'image-grid', 'codecs'],
  'xor': [],
}
common_parts = ['data', 'optim', 'nn', 'ops', 'autograd', 'tensor', 'compile', 'cpu', 'core',
                'device-names', 'system']

# An example spends its time in the library, unless it has hot loops such as a tokenizer or a
# simulator. Optimising the other examples would only double the time to compile CLI11.
has_loops = ['gpt', 'ppo']
is_optimised = get_option('b_sanitize') == 'none' and optimization in ['2', '3']

# `./run` links a *lean* variant of an example, to avoid compiling the whole library first. It has
# the kernels for this processor only, CUDA only if there is a GPU, and no remote devices.
not_linked = {}
foreach with_cuda : [false, true]
  not_linked += {with_cuda.to_string(): static_library('wick-not-linked-' + with_cuda.to_string(),
    'lean/no_remote.cpp', with_cuda ? [] : 'lean/no_cuda.cpp',
    dependencies: core_dep, build_by_default: false)}
endforeach

utf8 = is_windows ? import('windows').compile_resources('utf8.rc', depend_files: 'utf8.manifest',
                                                        include_directories: '.') : []

examples = {}
lean_twins = []
foreach name, extra_parts : parts_of
  needs = name == 'gpt' ? tokenizer : []
  level = is_optimised and name in has_loops ? '1' : '0'
  example = executable(name, name + '.cpp', utf8, dependencies: [wick_dep, cli11, json, needs],
                       override_options: ['optimization=' + level, 'unity=off'])
  examples += {name: example}

  with_cuda = has_gpu or not has_cuda or (has_nccl and 'distributed' in extra_parts)
  lean = [one_isa_target, not_linked[with_cuda.to_string()]]
  foreach part : extra_parts + common_parts + (with_cuda ? ['cuda'] : [])
    lean += built[part]
  endforeach
  lean_twins += executable(name + '-lean', objects: example.extract_all_objects(recursive: false),
                           link_with: lean, dependencies: needs, build_by_default: false)
endforeach
alias_target('lean', lean_twins)  # linking them all checks that `parts_of` is complete
