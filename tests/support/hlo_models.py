"""Small modules of StableHLO and HLO, as text."""

STABLEHLO_NETWORK = """\
#weights = loc("params['dense']['kernel']")
module @net {
  func.func public @main(
      %bias: tensor<4xf32> loc("params['conv']['bias']"),
      %kernel: tensor<4x3x3x3xf32> loc("params['conv']['kernel']"),
      %shift: tensor<5xf32> loc("params['dense']['bias']"),
      %matrix: tensor<36x5xf32> loc(#weights),
      %x: tensor<1x3x8x8xf32> loc("x"))
      -> (tensor<1x5xf32> {jax.result_info = "result['logits']"}) {
    %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
        window = {stride = [1, 1], pad = [[0, 0], [0, 0]]}
        {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (tensor<1x3x8x8xf32>, tensor<4x3x3x3xf32>) -> tensor<1x4x6x6xf32> loc(#convolve)
    %1 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<4xf32>) -> tensor<1x4x6x6xf32>
    %2 = stablehlo.add %0, %1 : tensor<1x4x6x6xf32> loc("jit(net)/conv/add")
    %3 = call @relu(%2) : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32> loc("jit(net)/jit(relu)")
    %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %4 = "stablehlo.reduce_window"(%3, %low) <{window_dimensions = array<i64: 1, 1, 2, 2>,
        window_strides = array<i64: 1, 1, 2, 2>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %most = stablehlo.maximum %a, %b : tensor<f32>
      stablehlo.return %most : tensor<f32>
    }) : (tensor<1x4x6x6xf32>, tensor<f32>) -> tensor<1x4x3x3xf32> loc("jit(net)/pool")
    %5 = stablehlo.reshape %4 : (tensor<1x4x3x3xf32>) -> tensor<1x36xf32>
    %6 = stablehlo.dot_general %5, %matrix, contracting_dims = [1] x [0]
        : (tensor<1x36xf32>, tensor<36x5xf32>) -> tensor<1x5xf32> loc("jit(net)/dense/dot_general")
    %7 = stablehlo.reshape %shift : (tensor<5xf32>) -> tensor<1x5xf32>
    %8 = stablehlo.add %6, %7 : tensor<1x5xf32> loc("jit(net)/dense/add")
    return %8 : tensor<1x5xf32>
  }
  func.func private @relu(%x: tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32> {
    %zero = stablehlo.constant dense<0.0> : tensor<1x4x6x6xf32>
    %0 = stablehlo.maximum %x, %zero : tensor<1x4x6x6xf32>
    return %0 : tensor<1x4x6x6xf32>
  }
}
#line = loc("gr\\C3\\B6\\C3\\9Fe.py":12:4)
#convolve = loc("jit(net)/conv/conv_general_dilated"(callsite("apply"(#line) at unknown)))
"""

STABLEHLO_FLOW = """\
func.func @run(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %go: tensor<i1>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, tensor<?x4xf32>
  cond {
    %end = stablehlo.constant dense<3> : tensor<i32>
    %1 = stablehlo.compare LT, %i, %end, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %one = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
    %1 = stablehlo.add %i, %one : tensor<i32>
    %2 = stablehlo.dot %h, %w : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<?x4xf32>
  }
  %3 = "stablehlo.if"(%go) ({
    %4 = stablehlo.tanh %0#1 : tensor<?x4xf32>
    stablehlo.return %4 : tensor<?x4xf32>
  }, {
    stablehlo.return %x : tensor<?x4xf32>
  }) : (tensor<i1>) -> tensor<?x4xf32>
  %none = stablehlo.constant dense<0.0> : tensor<f32>
  %5 = stablehlo.reduce(%3 init: %none) applies stablehlo.add across dimensions = [1]
      : (tensor<?x4xf32>, tensor<f32>) -> tensor<?xf32>
  return %5 : tensor<?xf32>
}
func.func @jumps(%x: tensor<2x2xf32>, %go: i1) -> tensor<2x2xf32> {
  cf.br ^bb1(%x : tensor<2x2xf32>)
^bb1(%h: tensor<2x2xf32>):
  %0 = stablehlo.dot %h, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  cf.cond_br %go, ^bb1(%0 : tensor<2x2xf32>), ^bb2
^bb2:
  return %0 : tensor<2x2xf32>
}
"""

HLO_NETWORK = """\
HloModule net, entry_computation_layout={(f32[1,3,8,8]{3,2,1,0})->f32[1,5]{1,0}}

most {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT larger = f32[] maximum(a, b)
}

%fused (x: f32[1,4,6,6], bias: f32[4]) -> f32[1,4,6,6] {
  %bias = f32[4]{0} parameter(1)
  %x = f32[1,4,6,6]{3,2,1,0:T(8,128)} parameter(0)
  %wide = f32[1,4,6,6] broadcast(f32[4]{0} %bias), dimensions={1}
  %sum = f32[1,4,6,6] add(%x, %wide), metadata={op_name="jit(net)/conv/add"}
  %zero = f32[] constant(0)
  %zeros = f32[1,4,6,6] broadcast(%zero), dimensions={}
  ROOT %relu = f32[1,4,6,6] maximum(%sum, %zeros)
}

ENTRY main {
  x = f32[1,3,8,8]{3,2,1,0} parameter(0), sharding={devices=[1,1,2,1]<=[2]}
  kernel = f32[4,3,3,3] constant({...})
  bias = f32[4] constant({0.5, -1, 2e-3, inf})
  matrix = f32[36,5] constant({...})
  shift = f32[1,5] constant({ { /*i0=0*/ 1, 2, 3, 4, 5 } })
  conv = f32[1,4,6,6] convolution(x, kernel), window={size=3x3 pad=0_0x0_0},
      dim_labels=bf01_oi01->bf01,
      metadata={op_name="jit(net)/conv/conv_general_dilated" source_file="net.py" source_line=7}
  act = f32[1,4,6,6] fusion(conv, bias), kind=kLoop, calls=%fused,
      metadata={op_name="jit(net)/conv/max"}
  low = f32[] constant(-inf)
  pool = f32[1,4,3,3] reduce-window(act, low), window={size=1x1x2x2 stride=1x1x2x2}, to_apply=most
  flat = f32[1,36] bitcast(pool)
  dense = f32[1,5] dot(flat, matrix), lhs_contracting_dims={1}, rhs_contracting_dims={0},
      metadata={op_name="jit(net)/dense/dot_general"}
  ROOT logits = f32[1,5] add(dense, shift), control-predecessors={conv}
}
"""

HLO_FLOW = """\
HloModule flow, entry_computation_layout={(f32[2,4], f32[4,4], pred[])->f32[2,4]}

test {
  state = (s32[], (f32[2,4], f32[4,4])) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  end = s32[] constant(3)
  ROOT go = pred[] compare(i, end), direction=LT
}

step {
  state = (s32[], (f32[2,4], f32[4,4])) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  pair = (f32[2,4], f32[4,4]) get-tuple-element(state), index=1
  h = f32[2,4] get-tuple-element(pair), index=0
  w = f32[4,4] get-tuple-element(pair), index=1
  product = f32[2,4] dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  new = (f32[2,4], f32[4,4]) tuple(product, w)
  ROOT result = (s32[], (f32[2,4], f32[4,4])) tuple(next, new)
}

first {
  pair = (f32[2,4], f32[4,4]) parameter(0)
  ROOT h = f32[2,4] get-tuple-element(pair), index=0
}

negated {
  x = f32[2,4] parameter(0)
  ROOT minus = f32[2,4] negate(x)
}

ENTRY main {
  x = f32[2,4] parameter(0)
  w = f32[4,4] parameter(1)
  flag = pred[] parameter(2)
  zero = s32[] constant(0)
  pair = (f32[2,4], f32[4,4]) tuple(x, w)
  start = (s32[], (f32[2,4], f32[4,4])) tuple(zero, pair)
  loop = (s32[], (f32[2,4], f32[4,4])) while(start), condition=test, body=step
  last = (f32[2,4], f32[4,4]) get-tuple-element(loop), index=1
  ROOT choice = f32[2,4] conditional(flag, last, x), true_computation=first,
      false_computation=negated
}
"""
