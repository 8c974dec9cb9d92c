//! The names in a `state_dict` of PyTorch's, brought to those of a plain `torch.nn.Sequential`.

use super::tensors::Tensors;
use crate::Result;

/// The search for an order of named layers gives up after this many steps.
const MOST_STEPS: usize = 100_000;
const MOST_NAMED_LAYERS: usize = 256;

/// A `Linear` that has a name.
struct Linear {
    name: String,
    inputs: usize,
    outputs: usize,
}

/// Renames the tensors to `0.weight`, `0.bias` and so on, or says what keeps them from being read.
pub(super) fn number_layers(file: &mut Tensors) -> Result<()> {
    for (name, tensor) in &file.tensors {
        let (module, part) = split(name);
        let what = match (part, tensor.shape.len()) {
            ("running_mean" | "running_var" | "num_batches_tracked", _) => {
                "a BatchNorm, which is not read; fold it into the `Linear` before it with \
                 torch.nn.utils.fuse_linear_bn_eval"
            }
            ("weight", 3..) => "a convolution, but only `Linear` layers are read",
            _ => continue,
        };
        return Err(file.problem(format!("its layer {module:?} is {what}")));
    }
    // A wrapper such as `torch.compile` or `DataParallel` puts its own name before every layer's.
    let parts: Vec<_> = file.tensors.keys().map(|name| split(split(name).0)).collect();
    let is_numbered =
        |(prefix, number): &(&str, &str)| *prefix == parts[0].0 && number.parse::<usize>().is_ok();
    let order = if parts.iter().all(is_numbered) { None } else { Some(only_order(file)?) };
    let rename = |module: &str| match &order {
        None => Some(split(module).1.to_owned()),
        // Even numbers leave room for an activation after each layer.
        Some(order) => Some((2 * order.iter().position(|it| it == module)?).to_string()),
    };
    let mut tensors = Vec::new();
    for (name, tensor) in std::mem::take(&mut file.tensors) {
        let (module, part) = split(&name);
        let Some(number) = rename(module).filter(|_| matches!(part, "weight" | "bias")) else {
            let problem = format!("{name:?} belongs to no `Linear` layer; only those are read");
            return Err(file.problem(problem));
        };
        tensors.push((format!("{number}.{part}"), tensor));
    }
    file.tensors.extend(tensors);
    Ok(())
}

/// What comes before the last dot of `name`, and what after.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// The names of the `Linear` layers, in the one order in which each takes what the last gives.
fn only_order(file: &Tensors) -> Result<Vec<String>> {
    let layers =
        file.tensors.iter().filter_map(|(name, tensor)| match (split(name), &*tensor.shape) {
            ((name, "weight"), &[outputs, inputs]) => {
                Some(Linear { name: name.into(), inputs, outputs })
            }
            _ => None,
        });
    let layers: Vec<Linear> = layers.collect();
    let (mut orders, mut steps) = (Vec::new(), 0);
    let is_complete = layers.len() <= MOST_NAMED_LAYERS && {
        find_orders(&layers, &mut Vec::new(), &mut orders, &mut steps);
        steps < MOST_STEPS
    };
    let fault = match orders.as_slice() {
        [order] if is_complete => {
            return Ok(order.iter().map(|&at| layers[at].name.clone()).collect());
        }
        [] if is_complete => "make no single chain",
        _ => "do not show their order",
    };
    let describe = |it: &Linear| format!("{:?} ({} to {})", it.name, it.inputs, it.outputs);
    let shown: Vec<_> = layers.iter().take(6).map(describe).collect();
    Err(file.problem(format!(
        "the shapes of its layers {} {fault}; save the state_dict of a torch.nn.Sequential",
        shown.join(", ")
    )))
}

/// Extends `chain` in every way, until two whole `orders` have been found.
fn find_orders(
    layers: &[Linear],
    chain: &mut Vec<usize>,
    orders: &mut Vec<Vec<usize>>,
    steps: &mut usize,
) {
    if chain.len() == layers.len() {
        orders.push(chain.clone());
    }
    for (index, layer) in layers.iter().enumerate() {
        let fits = chain.last().is_none_or(|&last| layers[last].outputs == layer.inputs);
        if fits && !chain.contains(&index) && orders.len() < 2 && *steps < MOST_STEPS {
            *steps += 1;
            chain.push(index);
            find_orders(layers, chain, orders, steps);
            chain.pop();
        }
    }
}
