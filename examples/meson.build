# An example's time goes in the library. Optimising CLI11 fully would only double its time to compile.
is_optimised = get_option('b_sanitize') == 'none' and get_option('optimization') in ['2', '3']
example_options = [is_optimised ? 'optimization=1' : 'optimization=0']

# Only gpt's tokenizer needs PCRE2. Without it, gpt still trains, and continues token ids.
pcre2 = dependency('libpcre2-8', required: false, include_type: 'system')
tokenizer = pcre2.found() ? declare_dependency(dependencies: pcre2, compile_args: '-DHAS_PCRE2') : []
summary('Text in the gpt example', pcre2.found() ? 'yes' : 'no: it needs PCRE2')

examples = {}
foreach name : [
  'cnn',
  'csv_mlp',
  'custom_op',
  'data_parallel',
  'fashion_mnist',
  'forward_pass',
  'gpt',
  'physics',
  'ppo',
  'trace_tour',
  'xor',
] + (has_images ? ['vae'] : [])
  examples += {name: executable(name, name + '.cpp',
                                dependencies: [wick_dep, cli11, json, name == 'gpt' ? tokenizer : []],
                                override_options: example_options)}
endforeach

# The tour's programs. What they print is checked in the ordinary build only.
foreach name, needs : {'scalar': [], 'tour': wick_dep}
  examples += {name: executable(name, name + '.cpp', dependencies: needs,
                                build_by_default: get_option('b_sanitize') == 'none')}
endforeach
