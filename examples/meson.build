# Under a sanitizer, optimising CLI11 takes most of a minute for each example, and buys nothing.
example_options = get_option('b_sanitize') == 'none' ? [] : ['optimization=0']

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
]
  examples += {name: executable(name, name + '.cpp', dependencies: [wick_dep, cli11, json],
                                override_options: example_options)}
endforeach

# The tour's programs. What they print is checked in the ordinary build only.
foreach name, needs : {'scalar': [], 'tour': wick_dep}
  examples += {name: executable(name, name + '.cpp', dependencies: needs,
                                build_by_default: get_option('b_sanitize') == 'none')}
endforeach
