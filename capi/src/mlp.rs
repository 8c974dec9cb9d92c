//! Networks.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use warpmill::{LayerWeights, Mlp, try_to_vec};

use crate::arguments::{
    self, array, copy_out, create, need, text, warpmill_activation, warpmill_precision,
};
use crate::buffer::{operand, warpmill_buffer};
use crate::status::{c_string, free, guarded, warpmill_status};
use crate::stream::warpmill_stream;

/// A multilayer perceptron on one device. Its batches are `WARPMILL_F32` rows, one after another.
pub struct warpmill_mlp(pub(crate) Mlp, ParameterNames);

/// In the order of [`Mlp::parameters`], for C to point at.
type ParameterNames = Vec<CString>;

impl warpmill_mlp {
    pub(crate) fn new(mlp: Mlp) -> Self {
        let names = mlp.parameters().iter().map(|it| c_string(it.name())).collect();
        Self(mlp, names)
    }

    pub(crate) fn parameter_name(&self, index: usize) -> Option<&CString> {
        self.1.get(index)
    }
}

/// One fully connected layer.
#[repr(C)]
pub struct warpmill_layer {
    /// The numbers that it writes for each row.
    pub outputs: usize,
    /// The function applied to them.
    pub activation: warpmill_activation,
    /// The probability that training zeroes one of them.
    pub dropout: f32,
}

/// A network of `count` layers on the stream's device, with LeCun-normal weights from `seed`.
/// A `warpmill_builder` has other kinds of node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_new(
    stream: Option<&warpmill_stream>,
    inputs: usize,
    layers: *const warpmill_layer,
    count: usize,
    seed: u64,
    out: Option<&mut MaybeUninit<*mut warpmill_mlp>>,
) -> warpmill_status {
    create(out, || {
        let mut builder = Mlp::builder(inputs).seed(seed);
        // SAFETY: the header's contract.
        for layer in unsafe { array("layers", layers, count) }? {
            let activation = arguments::activation(layer.activation)?;
            builder = builder.dense(layer.outputs, activation).dropout(layer.dropout);
        }
        builder.build(&need!(stream).0).map(warpmill_mlp::new)
    })
}

/// Reads a safetensors file onto the stream's device. See `warpmill_mlp_has_preprocessing` before
/// you give it raw features.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_load(
    stream: Option<&warpmill_stream>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<*mut warpmill_mlp>>,
) -> warpmill_status {
    create(out, || {
        // SAFETY: the header's contract.
        Mlp::load(&need!(stream).0, unsafe { text("path", path) }?).map(warpmill_mlp::new)
    })
}

/// Whether the network came from a file that has preprocessing, as those of `warpmill train` do;
/// false for null. It then takes scaled and encoded features and gives scaled outputs, and nothing
/// here converts them: give raw rows to `warpmill predict`, or to the `Predictor` of the Rust crate
/// `warpmill-data`. `warpmill_mlp_save` keeps the preprocessing.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_has_preprocessing(mlp: Option<&warpmill_mlp>) -> bool {
    mlp.is_some_and(|mlp| mlp.0.preprocessing().is_some())
}

/// The same network, weights and settings on the stream's device, which may be another one.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_clone(
    stream: Option<&warpmill_stream>,
    mlp: Option<&warpmill_mlp>,
    out: Option<&mut MaybeUninit<*mut warpmill_mlp>>,
) -> warpmill_status {
    create(out, || need!(mlp).0.copy_to(&need!(stream).0).map(warpmill_mlp::new))
}

/// Writes a safetensors file. `torch.nn.Sequential` can load one of only dense layers as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_save(
    stream: Option<&warpmill_stream>,
    mlp: Option<&warpmill_mlp>,
    path: *const c_char,
) -> warpmill_status {
    // SAFETY: the header's contract.
    guarded(|| need!(mlp).0.save(&need!(stream).0, unsafe { text("path", path) }?))
}

/// The number of dense layers; 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_layers(mlp: Option<&warpmill_mlp>) -> usize {
    mlp.map_or(0, |mlp| mlp.0.layers().len())
}

/// The numbers in a row after `layers` dense layers: the inputs for 0, the outputs for all.
/// 0 beyond.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_width(mlp: Option<&warpmill_mlp>, layers: usize) -> usize {
    let width =
        |mlp: &Mlp| mlp.layers().iter().map(|it| it.inputs).chain([mlp.outputs()]).nth(layers);
    mlp.and_then(|mlp| width(&mlp.0)).unwrap_or(0)
}

/// Sets how the factors of the network's products are rounded.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_set_precision(
    mlp: Option<&mut warpmill_mlp>,
    precision: warpmill_precision,
) -> warpmill_status {
    guarded(|| {
        need!(mlp).0.set_precision(arguments::precision(precision)?);
        Ok(())
    })
}

/// Computes `output` with no dropout.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_predict(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    input: Option<&warpmill_buffer>,
    output: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| {
        need!(mlp).0.predict(&need!(stream).0, &operand!(input: f32), &mut operand!(output: f32))
    })
}

/// Computes `output` as training does, and keeps what `warpmill_mlp_backward` needs.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_forward(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    input: Option<&warpmill_buffer>,
    output: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| {
        need!(mlp).0.forward(&need!(stream).0, &operand!(input: f32), &mut operand!(output: f32))
    })
}

/// Replaces every parameter's gradient, given the loss's gradient with respect to the last forward
/// pass's output. It is an error if the weights have changed in between.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_backward(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    output_gradient: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| need!(mlp).0.backward(&need!(stream).0, &operand!(output_gradient: f32)))
}

/// Like `warpmill_mlp_backward`, and also writes the loss's gradient with respect to the input.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_backward_to_input(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    output_gradient: Option<&warpmill_buffer>,
    input_gradient: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| {
        let (gradient, mut input) = (operand!(output_gradient: f32), operand!(input_gradient: f32));
        need!(mlp).0.backward_to_input(&need!(stream).0, &gradient, &mut input)
    })
}

/// Like `warpmill_mlp_backward`, but adds to the parameters' gradients. Start a sum with that, or
/// with `warpmill_mlp_clear_gradients`. Unless `input_gradient` is null, it is overwritten.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_accumulate(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    output_gradient: Option<&warpmill_buffer>,
    input_gradient: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| {
        let (stream, mlp) = (&need!(stream).0, &mut need!(mlp).0);
        let gradient = operand!(output_gradient: f32);
        match operand!(input_gradient?: f32) {
            Some(mut input) => mlp.accumulate_to_input(stream, &gradient, &mut input),
            None => mlp.accumulate(stream, &gradient),
        }
    })
}

/// Copies a dense layer's `weights` weights, a row for each output, and its `biases` biases to the
/// host. For a layer with no bias, `biases` is 0 and `bias` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_read_layer(
    stream: Option<&warpmill_stream>,
    mlp: Option<&warpmill_mlp>,
    layer: usize,
    weight: *mut f32,
    weights: usize,
    bias: *mut f32,
    biases: usize,
) -> warpmill_status {
    guarded(|| {
        let values = need!(mlp).0.read_layer(&need!(stream).0, layer)?;
        // SAFETY: the header's contract.
        unsafe {
            copy_out("weight", &values.weight, weight, weights)?;
            copy_out("bias", &values.bias, bias, biases)
        }
    })
}

/// Replaces a dense layer's parameters, given as `warpmill_mlp_read_layer` gives them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_write_layer(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    layer: usize,
    weight: *const f32,
    weights: usize,
    bias: *const f32,
    biases: usize,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (weight, bias) =
            unsafe { (array("weight", weight, weights)?, array("bias", bias, biases)?) };
        let values = LayerWeights { weight: try_to_vec(weight)?, bias: try_to_vec(bias)? };
        need!(mlp).0.write_layer(&need!(stream).0, layer, &values)
    })
}

/// Frees the network.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_free(mlp: Option<Box<warpmill_mlp>>) {
    free(mlp);
}
