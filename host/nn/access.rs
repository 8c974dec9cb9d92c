//! Reading and changing a network's parameters: on the host by layer or name, or on the device.

use super::{Mlp, Parameter, ParameterSettings, Parameters};
use crate::backend::vec_of;
use crate::{Buffer, Error, Result, Stream, View, ViewMut, ops};

/// A dense layer's parameters on the host, laid out as `torch.nn.Linear` has them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LayerWeights {
    /// A row of `inputs` weights for each output.
    pub weight: Vec<f32>,
    /// One value for each output, or none if the layer has no bias.
    pub bias: Vec<f32>,
}

/// Which of a bucket's buffers to read.
#[derive(Clone, Copy)]
enum Contents {
    Values,
    Gradient,
}

impl Mlp {
    /// Every tensor that the network learns, from input to output.
    pub fn parameters(&self) -> &[Parameter] {
        self.parameters.tensors()
    }

    /// Changes how optimizers treat the parameter called `name`. Graphs that exist stay as they are.
    ///
    /// An optimizer counts steps for the whole network, so Adam's bias correction does not start
    /// again for a parameter that is unfrozen later.
    pub fn set_parameter_settings(
        &mut self,
        name: &str,
        settings: ParameterSettings,
    ) -> Result<()> {
        let fail = |error: Error| error.during("set_parameter_settings");
        let (index, factor) = (self.parameters.find(name).map_err(fail)?, settings.rate_factor);
        if !(0.0..f32::INFINITY).contains(&factor) {
            let problem = format!("the rate factor of {name:?} is {factor}; use 0 or more");
            return Err(fail(Error::invalid(problem)));
        }
        let node = self.parameters.buckets[self.parameters()[index].bucket].node;
        if settings.sparse && node >= self.architecture.encoders().len() {
            let problem = format!("{name:?} is not an encoding's table, so it cannot be sparse");
            return Err(fail(Error::invalid(problem)));
        }
        if self.parameters.set_settings(index, settings) {
            self.passes.clear();
        }
        Ok(())
    }

    /// The parameter called `name`, laid out as PyTorch has it.
    pub fn read_parameter(&self, stream: &Stream, name: &str) -> Result<Vec<f32>> {
        self.read_tensor(stream, name, Contents::Values).map_err(|it| it.during("read_parameter"))
    }

    /// What the last [`Self::backward`] found for the parameter called `name`.
    pub fn read_parameter_gradient(&self, stream: &Stream, name: &str) -> Result<Vec<f32>> {
        self.read_tensor(stream, name, Contents::Gradient)
            .map_err(|error| error.during("read_parameter_gradient"))
    }

    /// Replaces the parameter called `name`.
    pub fn write_parameter(&mut self, stream: &Stream, name: &str, values: &[f32]) -> Result<()> {
        let mut write = || {
            let Parameter { ref tensor, bucket, part, .. } =
                self.parameters.tensors()[self.parameters.find(name)?];
            if values.len() != tensor.len() {
                let given = format!("there are {} values", values.len());
                return Err(Error::shape(format!("{name:?} is {:?}", tensor.shape), given));
            }
            let now = self.read_bucket(stream, bucket, Contents::Values)?;
            let mut parts = [0, 1].map(|part| now.get(part).map(Vec::as_slice));
            parts[part] = Some(values);
            self.parameters.write_bucket(stream, bucket, parts)
        };
        write().map_err(|error| stream.attribute("write_parameter", error))
    }

    /// The parameters of the dense layer numbered `index`.
    pub fn read_layer(&self, stream: &Stream, index: usize) -> Result<LayerWeights> {
        self.read_dense(stream, index, Contents::Values).map_err(|error| error.during("read_layer"))
    }

    /// What the last [`Self::backward`] found for the dense layer numbered `index`.
    pub fn read_gradient(&self, stream: &Stream, index: usize) -> Result<LayerWeights> {
        self.read_dense(stream, index, Contents::Gradient).map_err(|it| it.during("read_gradient"))
    }

    /// Replaces the parameters of the dense layer numbered `index`.
    pub fn write_layer(
        &mut self,
        stream: &Stream,
        index: usize,
        weights: &LayerWeights,
    ) -> Result<()> {
        let mut write = || {
            let (bucket, LayerWeights { weight, bias }) = (self.bucket_of_layer(index)?, weights);
            let layout = self.parameters.buckets[bucket].packing.0;
            let (inputs, outputs) = (layout.inputs, layout.outputs);
            let (biases, lack) = if layout.bias { (outputs, "") } else { (0, " with no bias") };
            if (weight.len(), bias.len()) != (inputs * outputs, biases) {
                let given = format!("there are {} weights and {} biases", weight.len(), bias.len());
                let layer = format!("the layer has {inputs} inputs and {outputs} outputs{lack}");
                return Err(Error::shape(layer, given));
            }
            self.parameters.write_bucket(stream, bucket, [Some(weight), Some(bias)])
        };
        write().map_err(|error| stream.attribute("write_layer", error))
    }

    /// The parameters where they lie on the device: a view for each node that has any.
    ///
    /// A view holds the node's weight and bias in the device's own order, padded with zeros, so it
    /// suits elementwise operations and norms. Equal networks on one device lay theirs out alike.
    pub fn parameter_views(&self) -> impl ExactSizeIterator<Item = View<'_, f32>> {
        self.parameters.buckets.iter().map(|bucket| bucket.values.view())
    }

    /// The same views, to write. The padding must stay finite; it changes no result.
    pub fn parameter_views_mut(&mut self) -> impl ExactSizeIterator<Item = ViewMut<'_, f32>> {
        self.parameters.buckets.iter_mut().map(|bucket| bucket.values.view_mut())
    }

    /// The gradients, laid out as [`Self::parameter_views`] and in step with them. There is `None`
    /// before the first [`Self::backward`], and for a node that is wholly frozen.
    pub fn gradient_views(&self) -> impl ExactSizeIterator<Item = Option<View<'_, f32>>> {
        self.parameters.buckets.iter().map(|bucket| bucket.gradient.as_ref().map(Buffer::view))
    }

    /// The same views, to write. The padding must stay zero, or clipping would count it.
    pub fn gradient_views_mut(
        &mut self,
    ) -> impl ExactSizeIterator<Item = Option<ViewMut<'_, f32>>> {
        let buckets = self.parameters.buckets.iter_mut();
        buckets.map(|bucket| bucket.gradient.as_mut().map(Buffer::view_mut))
    }

    /// Makes every gradient zero, for [`Self::accumulate`] to add to.
    pub fn clear_gradients(&mut self, stream: &Stream) -> Result<()> {
        self.check_device(stream, "clear_gradients")?;
        self.parameters.reserve_gradients(stream)?;
        self.gradient_views_mut().flatten().try_for_each(|gradient| stream.clear(gradient))
    }

    /// Takes the parameters of an equal network on this device, without the host.
    pub fn copy_from(&mut self, stream: &Stream, other: &Self) -> Result<()> {
        self.check_alike(stream, "copy_from", other)?;
        let mut pairs = other.parameter_views().zip(self.parameter_views_mut());
        pairs.try_for_each(|(from, to)| stream.copy(from, to))
    }

    /// Moves each parameter a `fraction` of the way to that of an equal network on this device, as
    /// a target network or a moving average does.
    pub fn blend_from(&mut self, stream: &Stream, other: &Self, fraction: f32) -> Result<()> {
        if !(0.0..=1.0).contains(&fraction) {
            let problem = format!("the fraction is {fraction}; use 0 to 1");
            return Err(stream.attribute("blend_from", Error::invalid(problem)));
        }
        self.check_alike(stream, "blend_from", other)?;
        let mut pairs = self.parameter_views_mut().zip(other.parameter_views());
        pairs.try_for_each(|(mut ours, theirs)| {
            ops::scale_in_place(stream, 1.0 - fraction, &mut ours)?;
            ops::axpy_in_place(stream, fraction, theirs, ours)
        })
    }

    fn check_alike(&self, stream: &Stream, name: &'static str, other: &Self) -> Result<()> {
        self.check_device(stream, name)?;
        other.check_device(stream, name)?;
        let shapes = [self, other].map(|mlp| mlp.parameters().iter().map(|it| &it.tensor));
        let packings = [self, other].map(|mlp| mlp.parameters.buckets.iter().map(|it| it.packing));
        let ([our_shapes, their_shapes], [our_packings, their_packings]) = (shapes, packings);
        let error = if !our_shapes.eq(their_shapes) {
            let ours = format!("this network is {}", self.architecture);
            Error::shape(ours, format!("the other is {}", other.architecture))
        } else if !our_packings.eq(their_packings) {
            Error::invalid("the networks were made for different instruction sets; use `copy_to`")
        } else {
            return Ok(());
        };
        Err(stream.attribute(name, error))
    }

    fn read_tensor(&self, stream: &Stream, name: &str, contents: Contents) -> Result<Vec<f32>> {
        let Parameter { bucket, part, .. } =
            self.parameters.tensors()[self.parameters.find(name)?];
        Ok(self.read_bucket(stream, bucket, contents)?.swap_remove(part))
    }

    fn read_dense(
        &self,
        stream: &Stream,
        index: usize,
        contents: Contents,
    ) -> Result<LayerWeights> {
        let parts = self.read_bucket(stream, self.bucket_of_layer(index)?, contents)?;
        let mut parts = parts.into_iter();
        let [weight, bias] = [(); 2].map(|()| parts.next().unwrap_or_default());
        Ok(LayerWeights { weight, bias })
    }

    fn read_bucket(
        &self,
        stream: &Stream,
        index: usize,
        contents: Contents,
    ) -> Result<Vec<Vec<f32>>> {
        let bucket = &self.parameters.buckets[index];
        match (contents, &bucket.gradient) {
            (Contents::Values, _) => bucket.packing.read(stream, bucket.values.view()),
            (_, Some(gradient)) if gradient.allocation().stamp.time().is_some() => {
                bucket.packing.read(stream, gradient.view())
            }
            _ if self.parameters.trains(index) => {
                Err(Error::invalid(Parameters::NO_GRADIENT).on(stream.device()))
            }
            _ => {
                let frozen = self.parameters().iter().filter(|tensor| tensor.bucket == index);
                frozen.map(|it| vec_of(std::iter::repeat_n(0.0, it.tensor.len()))).collect()
            }
        }
    }

    fn bucket_of_layer(&self, index: usize) -> Result<usize> {
        let node = self.architecture.node_of_layer(index);
        node.and_then(|node| self.parameters.bucket_of(node)).ok_or_else(|| {
            let last = self.layers().len() - 1;
            Error::invalid(format!("there is no layer {index}: they are numbered 0 to {last}"))
        })
    }
}
