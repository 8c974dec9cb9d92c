//! Matrix products by cuBLAS, and life without it.

use warpmill::ops::Gemm;
use warpmill::selftest::parts::GemmCase;
use warpmill::sim::Machine;
use warpmill::{Activation, Engine, ErrorKind, LayerWeights, Mlp, Precision, Sgd, Stream};

use crate::gemm::{TRANSPOSES, check_both_types, random_case};
use crate::harness::{A100, GTX1080, H100, On, Outcome, Skipped, Suite, Target, card, simulate};

pub fn register(suite: &mut Suite) {
    let targets = &[GTX1080, A100, Target::Gpu];
    suite.on(targets, awkward_shapes_and_options);
    suite.on(targets, a_graph_can_hold_a_streams_first_product);
    suite.on(&[H100, Target::Gpu], a_wide_layer_makes_three_products);
    suite.once(precision_reaches_cublas_and_streams_do_not_share_a_workspace);
    suite.once(without_cublas_only_asking_for_it_fails);
    suite.once(each_call_fails_in_turn);
}

const NEARLY_ONE: f32 = 1.0 + 1.0 / 4096.0;

fn square_with(stream: &Stream, gemm: Gemm<'_, f32>) -> warpmill::Result<f32> {
    let (a, mut c) = (stream.upload(&[NEARLY_ONE])?, stream.zeros(1)?);
    gemm.run(stream, a.matrix(1, 1)?, a.matrix(1, 1)?, c.matrix_mut(1, 1)?)?;
    Ok(stream.download(&c)?[0])
}

fn square(stream: &Stream) -> warpmill::Result<f32> {
    square_with(stream, Gemm::new().engine(Engine::Cublas))
}

/// Skips the test on a real card that has no cuBLAS. It leaves the test's own stream untouched.
fn require_cublas(on: &On) -> Outcome {
    match on.machine().is_none().then(|| square(&on.device.stream()?)) {
        Some(Err(error)) if matches!(error.kind(), ErrorKind::Unavailable { .. }) => {
            Err(Skipped(error.to_string()).into())
        }
        tried => Ok(tried.transpose().map(drop)?),
    }
}

fn awkward_shapes_and_options(on: &On) -> Outcome {
    require_cublas(on)?;
    let mut random = on.random();
    for _ in 0..40 {
        check_both_types(on, &GemmCase { engine: Engine::Cublas, ..random_case(&mut random) });
    }
    if let Some(machine) = on.machine() {
        assert_eq!(machine.counters().cublas_products, 80);
    }
    for (shape, transposed) in
        [[0, 5, 3], [5, 0, 3], [5, 3, 0], [1, 1, 0]].into_iter().zip(TRANSPOSES)
    {
        let case = GemmCase { transposed, engine: Engine::Cublas, ..GemmCase::new(shape) };
        check_both_types(on, &case);
        check_both_types(on, &case.with_epilogue());
    }
    Ok(())
}

fn a_graph_can_hold_a_streams_first_product(on @ On { stream, .. }: &On) -> Outcome {
    require_cublas(on)?;
    let (a, mut c) = (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, stream.zeros(4)?);
    let gemm = Gemm::new().beta(1.0).engine(Engine::Cublas);
    let graph = stream
        .capture(|| gemm.run(stream, a.matrix(2, 2)?, a.matrix(2, 2)?, c.matrix_mut(2, 2)?))?;
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&c)?, [14.0, 20.0, 30.0, 44.0]);
    Ok(())
}

/// The smallest square layer that the rule gives to cuBLAS. Every sum is exact.
fn a_wide_layer_makes_three_products(on @ On { stream, .. }: &On) -> Outcome {
    const SIDE: usize = 1024;
    require_cublas(on)?;
    let mut mlp = Mlp::builder(SIDE).dense(SIDE, Activation::Identity).build(stream)?;
    let layer =
        |weight, bias| LayerWeights { weight: vec![weight; SIDE * SIDE], bias: vec![bias; SIDE] };
    mlp.write_layer(stream, 0, &layer(1.0, 5.0))?;
    let [x, dy] = [2.0, 3.0].map(|value| stream.upload(&vec![value; SIDE * SIDE]));
    let (mut y, mut dx) = (stream.zeros(SIDE * SIDE)?, stream.zeros(SIDE * SIDE)?);
    mlp.forward(stream, &x?, &mut y)?;
    Sgd::new(1.0 / SIDE as f64).backward_step_to_input(stream, &mut mlp, &dy?, &mut dx)?;
    assert!(stream.download(&y)?.iter().all(|&sum| sum == 2053.0));
    assert!(stream.download(&dx)?.iter().all(|&sum| sum == 3072.0));
    assert!(mlp.read_layer(stream, 0)? == layer(-5.0, 2.0));
    if let Some(machine) = on.machine() {
        assert_eq!(machine.counters().cublas_products, 3);
    }
    Ok(())
}

fn precision_reaches_cublas_and_streams_do_not_share_a_workspace() -> Outcome {
    simulate(Machine::new(vec![card("h100")]), |simulator| {
        let (device, mut queued) = (simulator.device(0)?, Vec::new());
        let a = device.stream()?.upload(&[1.0 + 0.5_f32.powi(9) + 0.5_f32.powi(12), 1.0])?;
        for precision in [Precision::F32, Precision::Tf32, Precision::Bf16] {
            let stream = device.stream()?;
            let mut c = stream.zeros(2)?;
            let (one, gemm) = (warpmill::Matrix::new(a.slice(1..)?, 1, 1)?, Gemm::new());
            let gemm = gemm.precision(precision).engine(Engine::Cublas);
            gemm.run(&stream, a.matrix(2, 1)?, one, c.matrix_mut(2, 1)?)?;
            queued.push((stream, c));
        }
        let fractions = [0.5_f32.powi(9) + 0.5_f32.powi(12), 0.5_f32.powi(9), 0.0];
        for ((stream, c), fraction) in queued.iter().zip(fractions) {
            assert_eq!(stream.download(c)?, [1.0 + fraction, 1.0]);
        }
        Ok(())
    })
}

fn without_cublas_only_asking_for_it_fails() -> Outcome {
    simulate(Machine::new(vec![card("a100")]).without_cublas(), |simulator| {
        let stream = simulator.device(0)?.stream()?;
        let error = square(&stream).unwrap_err();
        assert!(error.to_string().contains("cannot load cuBLAS"), "{error}");
        assert_eq!(square_with(&stream, Gemm::new())?, NEARLY_ONE * NEARLY_ONE);
        Ok(())
    })
}

fn each_call_fails_in_turn() -> Outcome {
    for function in [
        "cublasGetProperty",
        "cublasCreate",
        "cublasSetStream",
        "cublasSetWorkspace",
        "cublasGemmEx",
    ] {
        simulate(Machine::new(vec![card("a100")]), |simulator| {
            let stream = simulator.device(0)?.stream()?;
            simulator.machine().fail_function(function, 0, 2);
            let error = square(&stream).unwrap_err();
            assert!(error.to_string().contains("cuBLAS ran out of memory"), "{function}: {error}");
            assert_eq!(square(&stream)?, NEARLY_ONE * NEARLY_ONE);
            Ok(())
        })?;
    }
    Ok(())
}
