//! A network's parameters: by name on the host, and as views on the device.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;

use warpmill::{Error, Mlp, Parameter, Result, View};

use crate::arguments::{array, copy_out, create, need, text};
use crate::buffer::{WARPMILL_F32, warpmill_buffer};
use crate::mlp::warpmill_mlp;
use crate::status::{guarded, warpmill_status};
use crate::stream::warpmill_stream;

/// The number of tensors that the network learns; 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_parameters(mlp: Option<&warpmill_mlp>) -> usize {
    mlp.map_or(0, |mlp| mlp.0.parameters().len())
}

/// A parameter's name, such as "0.weight", valid until the network is freed. Null beyond the last.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_parameter_name(
    mlp: Option<&warpmill_mlp>,
    index: usize,
) -> *const c_char {
    mlp.and_then(|mlp| mlp.parameter_name(index)).map_or(ptr::null(), |name| name.as_ptr())
}

/// Points `shape` at a parameter's `axes` lengths, valid until the network is freed. They are
/// PyTorch's: outputs by inputs for a dense layer's weight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_parameter_shape(
    mlp: Option<&warpmill_mlp>,
    name: *const c_char,
    shape: Option<&mut MaybeUninit<*const usize>>,
    axes: Option<&mut MaybeUninit<usize>>,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let lengths = find(&need!(mlp).0, unsafe { text("name", name) }?)?.shape();
        need!(shape).write(lengths.as_ptr());
        need!(axes).write(lengths.len());
        Ok(())
    })
}

/// Copies a parameter of `len` elements to the host, laid out as PyTorch has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_read_parameter(
    stream: Option<&warpmill_stream>,
    mlp: Option<&warpmill_mlp>,
    name: *const c_char,
    values: *mut f32,
    len: usize,
) -> warpmill_status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let read = need!(mlp).0.read_parameter(&need!(stream).0, text("name", name)?)?;
        copy_out("values", &read, values, len)
    })
}

/// Likewise the gradient that a backward pass stored for it. A frozen parameter's is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_read_parameter_gradient(
    stream: Option<&warpmill_stream>,
    mlp: Option<&warpmill_mlp>,
    name: *const c_char,
    values: *mut f32,
    len: usize,
) -> warpmill_status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let read = need!(mlp).0.read_parameter_gradient(&need!(stream).0, text("name", name)?)?;
        copy_out("values", &read, values, len)
    })
}

/// Replaces a parameter, given as `warpmill_mlp_read_parameter` gives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_write_parameter(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
    name: *const c_char,
    values: *const f32,
    len: usize,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (name, values) = unsafe { (text("name", name)?, array("values", values, len)?) };
        need!(mlp).0.write_parameter(&need!(stream).0, name, values)
    })
}

/// Sets whether a parameter stays as it is, whether weight decay applies to it, and what its
/// learning rate is multiplied by: false, true and 1 at first. Files do not keep these, and graphs
/// that exist stay as they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_set_parameter_settings(
    mlp: Option<&mut warpmill_mlp>,
    name: *const c_char,
    frozen: bool,
    weight_decay: bool,
    rate_factor: f32,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (mlp, name) = (&mut need!(mlp).0, unsafe { text("name", name) }?);
        let settings = find(mlp, name)?.settings().frozen(frozen).weight_decay(weight_decay);
        mlp.set_parameter_settings(name, settings.rate_factor(rate_factor))
    })
}

/// Reads those settings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_parameter_settings(
    mlp: Option<&warpmill_mlp>,
    name: *const c_char,
    frozen: Option<&mut MaybeUninit<bool>>,
    weight_decay: Option<&mut MaybeUninit<bool>>,
    rate_factor: Option<&mut MaybeUninit<f32>>,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let settings = find(&need!(mlp).0, unsafe { text("name", name) }?)?.settings();
        need!(frozen).write(settings.frozen);
        need!(weight_decay).write(settings.weight_decay);
        need!(rate_factor).write(settings.rate_factor);
        Ok(())
    })
}

/// Sets whether updates of the encoding's table called `name` skip the values whose gradient is
/// zero, so that a fused step costs the same however large the table is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_set_parameter_sparse(
    mlp: Option<&mut warpmill_mlp>,
    name: *const c_char,
    sparse: bool,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (mlp, name) = (&mut need!(mlp).0, unsafe { text("name", name) }?);
        mlp.set_parameter_settings(name, find(mlp, name)?.settings().sparse(sparse))
    })
}

/// The number of the network's views: one for each node that has parameters. 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_views(mlp: Option<&warpmill_mlp>) -> usize {
    mlp.map_or(0, |mlp| mlp.0.parameter_views().len())
}

/// A buffer over a node's parameters where they lie on the device. It keeps that memory alive, and
/// using it counts as using the network.
///
/// It holds the weight and the bias in the device's own order, padded with zeros, so it suits
/// elementwise operations and norms. Equal networks on one device lay theirs out alike. If you write
/// to it, the padding must stay finite.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_parameter_view(
    mlp: Option<&warpmill_mlp>,
    index: usize,
    out: Option<&mut MaybeUninit<*mut warpmill_buffer>>,
) -> warpmill_status {
    create(out, || share(nth_view(need!(mlp).0.parameter_views(), index)?))
}

/// Likewise their gradient, whose padding must stay zero. There is none before the first backward
/// pass or `warpmill_mlp_clear_gradients`, nor for a node that is wholly frozen. Freezing or
/// unfreezing one of the node's parameters gives it a new gradient: take a new view then.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_gradient_view(
    mlp: Option<&warpmill_mlp>,
    index: usize,
    out: Option<&mut MaybeUninit<*mut warpmill_buffer>>,
) -> warpmill_status {
    create(out, || {
        share(nth_view(need!(mlp).0.gradient_views(), index)?.ok_or_else(|| {
            Error::invalid(format!(
                "view {index} has no gradient: it is frozen, or no backward pass has stored one"
            ))
        })?)
    })
}

/// Makes every gradient zero, for `warpmill_mlp_accumulate` to add to.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_mlp_clear_gradients(
    stream: Option<&warpmill_stream>,
    mlp: Option<&mut warpmill_mlp>,
) -> warpmill_status {
    guarded(|| need!(mlp).0.clear_gradients(&need!(stream).0))
}

/// Gives `to` the parameters of `from`, another equal network on its device, without the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_copy_from(
    stream: Option<&warpmill_stream>,
    from: *const warpmill_mlp,
    to: *mut warpmill_mlp,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (from, to) = unsafe { distinct(from, to) }?;
        to.copy_from(&need!(stream).0, from)
    })
}

/// Likewise, but moves each parameter only a `fraction` of the way, as a target network does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_mlp_blend_from(
    stream: Option<&warpmill_stream>,
    fraction: f32,
    from: *const warpmill_mlp,
    to: *mut warpmill_mlp,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let (from, to) = unsafe { distinct(from, to) }?;
        to.blend_from(&need!(stream).0, from, fraction)
    })
}

fn find<'a>(mlp: &'a Mlp, name: &str) -> Result<&'a Parameter> {
    let found = mlp.parameters().iter().find(|parameter| parameter.name() == name);
    found.ok_or_else(|| Error::invalid(format!("there is no parameter {name:?}")))
}

fn nth_view<T>(mut views: impl ExactSizeIterator<Item = T>, index: usize) -> Result<T> {
    let count = views.len();
    let missing = || Error::invalid(format!("there is no view {index}: the network has {count}"));
    views.nth(index).ok_or_else(missing)
}

fn share(view: View<'_, f32>) -> Result<warpmill_buffer> {
    // SAFETY: the header counts a view's use as the network's, and a network's views may be written.
    Ok(warpmill_buffer::part(WARPMILL_F32, unsafe { view.alias() }?))
}

/// Borrows two networks, once it is known that they are not one.
///
/// # Safety
/// Each is null or a handle, and nothing else uses `to` meanwhile.
unsafe fn distinct<'a>(
    from: *const warpmill_mlp,
    to: *mut warpmill_mlp,
) -> Result<(&'a Mlp, &'a mut Mlp)> {
    if !from.is_null() && ptr::eq(from, to) {
        return Err(Error::invalid("`from` and `to` are the same network"));
    }
    // SAFETY: passed on from the caller.
    let (from, to) = unsafe { (from.as_ref(), to.as_mut()) };
    Ok((&need!(from).0, &mut need!(to).0))
}
