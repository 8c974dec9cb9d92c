//! The tiles of AVX-512 and of NEON, on any processor: arrays stand in for their registers.
//!
//! `tests/training/network.rs` holds the portable kernel to plain loops, and this holds them to it.

use std::array;

use warpmill_formulas::random::Sequence;

use super::*;
use crate::simd::{Compress, Vector};

/// One of 32 registers of `N` lanes.
#[derive(Clone, Copy)]
struct Register<const N: usize>([f32; N]);

impl<const N: usize> Vector for Register<N> {
    type Element = f32;
    const LANES: usize = N;
    const REGISTERS: usize = 32;

    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    unsafe fn splat(value: f32) -> Self {
        Self([value; N])
    }

    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { Self::load_first(from, N) }
    }

    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { self.store_first(to, N) }
    }

    #[inline(never)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: no lane past `count` is read.
        Self(array::from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0.0 }))
    }

    #[inline(never)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: no lane past `count` is written.
        unsafe { to.copy_from(self.0.as_ptr(), count.min(N)) }
    }

    fn mul(self, other: Self) -> Self {
        self.mul_add(other, Self([0.0; N]))
    }

    #[inline(never)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(array::from_fn(|lane| self.0[lane] * factor.0[lane] + sum.0[lane]))
    }

    fn interleave(self, _: Self) -> [Self; 2] {
        unreachable!("the products do not transpose")
    }
}

impl<const N: usize> Compress for Register<N> {
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(never)]
    fn where_positive(self, test: Self) -> Self {
        Self(array::from_fn(|lane| if test.0[lane] <= 0.0 { 0.0 } else { self.0[lane] }))
    }

    fn nonzero(self) -> u32 {
        unreachable!("the products skip no zeros")
    }

    unsafe fn compress(self, _: u32, _: *mut f32) -> usize {
        unreachable!("the products skip no zeros")
    }
}

/// The input's gradient and then each layer's, padding included, with weights in panels of `panel`.
fn gradients<V: Compress>(widths: &[usize], rows: usize, panel: usize) -> Vec<f32> {
    let draw = |seed: usize, at: usize| Sequence::new(seed as u64).uniform::<f32>(at as u64) - 0.5;
    let matrix = |cols| (0..rows * cols).map(|at| draw(0, at)).collect::<Vec<_>>();
    let (inputs, outputs) = (widths[0], widths[widths.len() - 1]);
    let (input, delta, mut input_gradient) = (matrix(inputs), matrix(outputs), matrix(inputs));
    let layer = |pair: &[usize]| {
        let layout = Layout { inputs: pair[0], outputs: pair[1], panel, bias: true };
        let output = |at| at / layout.offset(1, 0) * panel + at % panel;
        let weight = |at| if output(at) < layout.outputs { 0.5 * draw(pair[0], at) } else { 0.0 };
        (layout, (0..layout.len()).map(weight).collect::<Vec<_>>(), vec![f32::NAN; layout.len()])
    };
    let mut tensors = widths.windows(2).map(layer).collect::<Vec<_>>();
    let activations = [Activation::Relu, Activation::Tanh].into_iter().cycle();
    let mut layers = tensors.iter_mut().zip(activations).map(|(tensors, activation)| {
        let (layout, weights, gradient) = tensors;
        let sink = GradientSink::Store { weights, gradient, accumulate: false, frozen: [false; 2] };
        Layer { layout: *layout, activation, dropout: Dropout::NONE, sink }
    });
    let network = Network {
        rows,
        input: Matrix::new(&input, rows, inputs, inputs),
        selection: Gather::From(0),
        input_copy: None,
        encodings: &[],
        seed: 0,
        end: End::OutputGradient(Matrix::new(&delta, rows, outputs, outputs)),
        input_gradient: Some(MatrixMut::new(&mut input_gradient, rows, inputs, inputs)),
    };
    // SAFETY: every processor has arrays.
    let (products, pool) = (unsafe { Products::new::<V>() }, Pool::new(1).unwrap());
    network.run_with(products, &mut layers, &pool, Isa::PORTABLE, &mut Scratch::default()).unwrap();
    input_gradient.into_iter().chain(tensors.into_iter().flat_map(|tensors| tensors.2)).collect()
}

#[test]
fn tiles_of_32_registers_agree_with_portable_ones() {
    let networks: [&[usize]; 4] =
        [&[32, 64, 64, 3], &[13, 48, 100, 1], &[2, 17, 4, 130, 10], &[70, 2, 32, 16]];
    for widths in networks {
        for rows in [1, 2, 3, 4, 5, 7, 32, 101] {
            let expected = |panel| gradients::<crate::simd::portable::F32>(widths, rows, panel);
            for (got, expected) in [
                (gradients::<Register<16>>(widths, rows, 64), expected(64)),
                (gradients::<Register<4>>(widths, rows, 16), expected(16)),
            ] {
                let is_close = |(got, expected): (&f32, &f32)| (got - expected).abs() < 2e-5;
                assert!(got.iter().zip(&expected).all(is_close), "{widths:?}, {rows} rows");
            }
        }
    }
}
