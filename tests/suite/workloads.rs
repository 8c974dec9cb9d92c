//! The workloads of the examples and of `warpmill bench`, which check their own results.

use warpmill::sim::Machine;
use warpmill::{Device, ErrorKind, Precision};
use warpmill_workloads::{Method, Report, add, gemm, interaction, network, operations};

use crate::harness::{CARDS, H100, On, Outcome, Suite, card, simulate};

pub fn register(suite: &mut Suite) {
    suite.on(&[H100], a_simulated_card_is_checked_and_not_timed);
    suite.on(CARDS, the_pipeline_adds_any_number_of_chunks);
    suite.once(a_matrix_larger_than_the_card_is_streamed);
    suite.once(a_matrix_larger_than_the_host_is_refused);
}

fn methods(report: &Report) -> Vec<(Method, bool)> {
    report.timings.iter().map(|timing| (timing.method, timing.median.is_some())).collect()
}

fn a_simulated_card_is_checked_and_not_timed(on: &On) -> Outcome {
    let expected = [(Method::Kernel, false), (Method::EndToEnd, false), (Method::PlainLoop, true)];
    assert_eq!(methods(&add::measure(&on.device, 1001)?), expected);
    let expected = [(Method::Kernel, false), (Method::Cublas, false)];
    assert_eq!(methods(&gemm::measure(&on.device, [5, 33, 17])?), expected);
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16] {
        let case = network::Case { layers: &[13, 40, 3], batch: 21, precision };
        for report in [case.measure_training(&on.device)?, case.measure_inference(&on.device)?] {
            assert_eq!(methods(&report), [(Method::Kernel, false)]);
        }
    }
    let reports = operations::measure(&on.device, [33, 32])?;
    assert!(
        reports.len() > 20 && reports.iter().all(|it| methods(it) == [(Method::Kernel, false)])
    );
    Ok(())
}

fn the_pipeline_adds_any_number_of_chunks(on: &On) -> Outcome {
    let mut pipeline = add::Pipeline::new(&on.device, 100)?;
    for len in [0, 1, 100, 101, 300, 750] {
        let (a, b): (Vec<_>, Vec<_>) = (0..len).map(|i| (i as f32, 0.5 * len as f32)).unzip();
        let mut sum = vec![f32::NAN; len];
        pipeline.add(&a, &b, &mut sum)?;
        assert!(sum.iter().enumerate().all(|(i, &sum)| sum == a[i] + b[i]), "{len} elements");
    }
    assert!(pipeline.add(&[1.0], &[1.0, 2.0], &mut [0.0]).is_err());
    Ok(())
}

fn a_matrix_larger_than_the_card_is_streamed() -> Outcome {
    const MEMORY: usize = 256 << 10;
    simulate(Machine::new(vec![card("gtx1050ti").with_memory(MEMORY)]), |simulator| {
        let devices = [simulator.device(0)?];
        assert_eq!(methods(&interaction::measure(&devices, 100)?[0])[0].0, Method::Kernel);

        let n = 401;
        simulator.machine().take_counters();
        assert_eq!(methods(&interaction::measure(&devices, n)?[0])[0].0, Method::EndToEnd);
        let counters = simulator.machine().take_counters();
        // The matrix, five times the card's memory, and `x` went up once. Each block is one kernel.
        assert_eq!(counters.bytes_to_device as usize, 8 * (n * n + n));
        assert_eq!(counters.kernels.keys().collect::<Vec<_>>(), ["gemv_f64"]);
        assert!(counters.kernel_runs() as usize > 8 * n * n / MEMORY);
        Ok(())
    })
}

fn a_matrix_larger_than_the_host_is_refused() -> Outcome {
    for n in [10_000_000, usize::MAX] {
        let error = interaction::measure(&[Device::cpu()], n).expect_err("800 TB or more");
        assert!(matches!(error.kind(), ErrorKind::OutOfMemory { .. }), "{error}");
    }
    Ok(())
}
