"builtin.module"() <{sym_name = "jit__lambda"}> ({
  "func.func"() <{arg_attrs = [], function_type = () -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<11xf32>, tensor<11xf32>, tensor<20xf32>, tensor<20xf32>, tensor<2xf32>, tensor<2xf32>, tensor<9xf32>, tensor<9xf32>, tensor<2xf32>, tensor<2xf32>, tensor<0x3xf32>, tensor<0x3xf32>), res_attrs = [{jax.result_info = "result[0][0]"}, {jax.result_info = "result[0][1]"}, {jax.result_info = "result[1][0]"}, {jax.result_info = "result[1][1]"}, {jax.result_info = "result[2][0]"}, {jax.result_info = "result[2][1]"}, {jax.result_info = "result[3][0]"}, {jax.result_info = "result[3][1]"}, {jax.result_info = "result[4][0]"}, {jax.result_info = "result[4][1]"}, {jax.result_info = "result[5][0]"}, {jax.result_info = "result[5][1]"}, {jax.result_info = "result[6][0]"}, {jax.result_info = "result[6][1]"}, {jax.result_info = "result[7][0]"}, {jax.result_info = "result[7][1]"}, {jax.result_info = "result[8][0]"}, {jax.result_info = "result[8][1]"}, {jax.result_info = "result[9][0]"}, {jax.result_info = "result[9][1]"}, {jax.result_info = "result[10][0]"}, {jax.result_info = "result[10][1]"}, {jax.result_info = "result[11][0]"}, {jax.result_info = "result[11][1]"}], sym_name = "main", sym_visibility = "public"}> ({
    %0 = "stablehlo.constant"() <{value = dense<[(1.000000e+00,2.000000e+00), (3.000000e+00,-4.000000e+00)]> : tensor<2xcomplex<f32>>}> : () -> tensor<2xcomplex<f32>>
    %1 = "stablehlo.constant"() <{value = dense<> : tensor<0x3xf32>}> : () -> tensor<0x3xf32>
    %2 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %3 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %4 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %5 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %6 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %7 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %8 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %9 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %10 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %11 = "stablehlo.constant"() <{value = dense<[-3.000000e+00, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %12 = "stablehlo.constant"() <{value = dense<[2.530000e+02, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %13 = "stablehlo.constant"() <{value = dense<[2.530000e+02, 0.000000e+00, 6.000000e+00]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %14 = "stablehlo.constant"() <{value = dense<[1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00]> : tensor<11xf32>}> : () -> tensor<11xf32>
    %15 = "stablehlo.constant"() <{value = dense<[1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00]> : tensor<11xf32>}> : () -> tensor<11xf32>
    %16 = "stablehlo.constant"() <{value = dense<1.000000e+00> : tensor<20xf32>}> : () -> tensor<20xf32>
    %17 = "stablehlo.constant"() <{value = dense<1.000000e+00> : tensor<20xf32>}> : () -> tensor<20xf32>
    %18 = "stablehlo.constant"() <{value = dense<[1.000000e+00, 0.000000e+00]> : tensor<2xf32>}> : () -> tensor<2xf32>
    %19 = "stablehlo.constant"() <{value = dense<[1.000000e+00, 0.000000e+00]> : tensor<2xf32>}> : () -> tensor<2xf32>
    %20 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<9xf32>}> : () -> tensor<9xf32>
    %21 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<9xf32>}> : () -> tensor<9xf32>
    %22 = "stablehlo.constant"() <{value = dense<[2.000000e+00, -4.000000e+00]> : tensor<2xf32>}> : () -> tensor<2xf32>
    %23 = "stablehlo.constant"() <{value = dense<> : tensor<0x3xf32>}> : () -> tensor<0x3xf32>
    %24 = "stablehlo.imag"(%0) : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
    %25 = "stablehlo.negate"(%1) : (tensor<0x3xf32>) -> tensor<0x3xf32>
    "func.return"(%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %24, %22, %25, %23) : (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<11xf32>, tensor<11xf32>, tensor<20xf32>, tensor<20xf32>, tensor<2xf32>, tensor<2xf32>, tensor<9xf32>, tensor<9xf32>, tensor<2xf32>, tensor<2xf32>, tensor<0x3xf32>, tensor<0x3xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
