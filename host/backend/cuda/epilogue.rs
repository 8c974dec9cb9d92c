//! The parts that all nodes' commands share, as the kernels' epilogues take them.

use warpmill_formulas::{Activation, Dropout};
use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::epilogue::{Factor, Gradient, Sink, Store};
use warpmill_kernels_gpu::matrix::Matrix;

use super::launch::{extent, optional};
use crate::Result;
use crate::backend::command::{
    Derivative, Epilogue, GradientSink, InputGradient, Layout, StepSource,
};
use crate::backend::{MatrixSpan, Span};

impl Layout {
    /// All of `parameters`, bias and padding included. On a card they are one panel.
    pub(super) fn whole(self, parameters: Span<f32>) -> Result<Matrix<f32>> {
        MatrixSpan { span: parameters, rows: self.rows(), cols: self.panel, ld: self.panel }
            .params()
    }

    /// The epilogue that takes the gradient of `parameters`.
    pub(super) fn sink(self, parameters: Span<f32>, sink: Option<GradientSink>) -> Result<Sink> {
        let weight_rows = extent(self.inputs)?;
        Ok(match sink {
            None => Sink::Discard,
            Some(GradientSink::Store { gradient, accumulate, frozen }) => Sink::Store(Gradient {
                out: self.whole(gradient)?,
                weight_rows,
                accumulate,
                frozen,
            }),
            Some(GradientSink::Update(update)) => {
                Sink::Update(update.params(self.whole(parameters)?, weight_rows))
            }
        })
    }
}

impl Epilogue {
    /// The kernels' form of it.
    pub(super) fn params(self) -> Result<Store<f32>> {
        let (factor, slope) = (self.step.mask(self.dropout), optional(self.slope)?);
        Ok(Store {
            activation: self.activation,
            factor,
            slope,
            ..Store::plain(self.output.params()?)
        })
    }
}

impl<F: Element<Real = f32>> InputGradient<F> {
    /// The epilogue that makes it from the product, for a node that read `input`.
    pub(super) fn params(self, input: Matrix<F>) -> Result<Store<F>> {
        let factor = match self.derivative {
            Derivative::FromOutput(Activation::Identity) => Factor::One,
            Derivative::FromOutput(activation) => Factor::SlopeAt(activation, input),
            Derivative::Stored(slopes) => Factor::Stored(slopes.params()?),
        };
        let addend = self.addend.map(MatrixSpan::params).transpose()?;
        Ok(Store { factor, ..Store::plain(self.delta.params()?) }.plus(addend))
    }
}

impl StepSource {
    /// The mask of `dropout` in this step.
    pub(super) fn mask<T: Element>(self, dropout: Dropout) -> Factor<T> {
        if drops(dropout) { Factor::Dropout(dropout, self.params()) } else { Factor::One }
    }
}

/// Whether the mask changes anything.
pub(super) fn drops(dropout: Dropout) -> bool {
    !matches!(dropout, Dropout { threshold: 0, scale: 1.0, .. })
}
