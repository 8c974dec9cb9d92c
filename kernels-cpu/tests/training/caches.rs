//! Blocks are sized for the caches, and must not change a bit of any result.

use warpmill_formulas::{Activation, Dropout};
use warpmill_kernels_cpu::dense::{
    Backward, Derivative, Forward, GradientSink, InputGradient, Layout, panel_width,
};
use warpmill_kernels_cpu::gemm::Gemm;
use warpmill_kernels_cpu::vector::HasKernels;
use warpmill_kernels_cpu::{Caches, Isa, Pool, Scratch};

use crate::support::{Table, everywhere};

/// The first and second levels in KB: less and more than is believed, and some real cores'.
const SIZES: [(usize, usize); 5] = [(0, 0), (32, 512), (48, 1280), (64, 1024), (1 << 20, 1 << 20)];

fn assert_same_bits(
    case: impl std::fmt::Debug,
    kernel: impl Fn(&Pool, Isa, &mut Scratch) -> Vec<f32>,
) {
    everywhere(|pool, isa| {
        let results = SIZES.map(|(l1, l2)| {
            kernel(pool, isa, &mut Scratch::for_caches(Caches::new(l1 << 10, l2 << 10)))
        });
        for (result, size) in results.iter().zip(SIZES) {
            let same = result.iter().zip(&results[0]).all(|(a, b)| a.to_bits() == b.to_bits());
            assert!(same, "{case:?} on {isa} changes with caches of {size:?} KB");
        }
        results
    });
}

#[test]
fn a_dense_layer_has_the_same_bits_with_any_caches() {
    // The smallest caches cut the first in groups of rows, and the second in blocks of inputs.
    let shapes = [(401, 77, 150), (61, 1100, 97)];
    for case @ ((rows, inputs, outputs), density) in
        shapes.into_iter().flat_map(|it| [(it, 1.0), (it, 0.2)])
    {
        let (input, delta) =
            (Table::random(rows, inputs, density, 1), Table::random(rows, outputs, 1.0, 2));
        let parameters = Table::<f32>::random(1, (inputs + 1) * (outputs + 64), 1.0, 3).values;
        assert_same_bits(case, |pool, isa, scratch| {
            let layout = Layout { inputs, outputs, panel: panel_width(isa, outputs), bias: true };
            let weights = &parameters[..(inputs + 1) * outputs.next_multiple_of(layout.panel)];
            let (mut output, mut before) = (delta.clone(), input.clone());
            let forward = Forward {
                input: input.view(),
                weights,
                layout,
                addend: None,
                activation: Activation::Relu,
                dropout: Dropout::NONE,
                seed: 0,
                output: output.view_mut(),
                slope: None,
            };
            forward.run(pool, isa, scratch).unwrap();

            let derivative = Derivative::FromOutput(Activation::Relu);
            let wanted = InputGradient { delta: before.view_mut(), derivative, addend: None };
            let [with, without] = [Some(wanted), None].map(|input_gradient| {
                let mut gradient = weights.to_vec();
                let sink = GradientSink::Store {
                    weights,
                    gradient: &mut gradient,
                    accumulate: false,
                    frozen: [false; 2],
                };
                let (input, delta) = (input.view(), delta.view());
                Backward { input, delta, layout, input_gradient, sink }
                    .run(pool, isa, scratch)
                    .unwrap();
                gradient
            });
            assert!(with == without, "{case:?} on {isa}");
            [output.values, before.values, with].concat()
        });
    }
}

#[test]
fn a_product_has_the_same_bits_with_any_caches() {
    // Only some caches keep the second's right-hand factor unpacked.
    for case @ (m, k, n) in [(50, 530, 200), (500, 60, 64)] {
        let (a, b) = (Table::random(m, k, 1.0, 1), Table::random(k, n, 1.0, 2));
        let before = Table::random(m, n, 1.0, 3);
        assert_same_bits(case, |pool, isa, scratch| {
            let mut c = before.clone();
            let gemm = Gemm {
                a: a.view(),
                transpose_a: false,
                b: b.view(),
                transpose_b: false,
                c: c.view_mut(),
                alpha: 0.7,
                beta: 0.3,
                bias: None,
                activation: Activation::Identity,
            };
            (f32::VECTOR_KERNELS.gemm)(pool, isa, scratch, gemm).unwrap();
            c.values
        });
    }
}
