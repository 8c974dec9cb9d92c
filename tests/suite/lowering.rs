//! Random lists of nodes, with dropout and frozen tensors, against finite differences of a plain
//! forward pass in `f64`. Every purpose that a network is lowered for is held to them.

use std::cmp::Ordering;
use std::ops::Range;

use fastrand::Rng;
use warpmill::Activation::Identity;
use warpmill::parallel::Shares;
use warpmill::{
    Activation, Batch, Dataset, Device, Features, Loss, Mlp, MlpBuilder, NodeKind,
    ParameterSettings, Result, Scorer, Sgd, Stream, Targets, Trainer,
};

use crate::group::machine;
use crate::harness::{
    AVX2, AVX512, CPUS, GTX1080, H100, On, Outcome, PORTABLE, Suite, Target::Gpu, simulate,
};
use crate::parameters::{gradients, values};

pub fn register(suite: &mut Suite) {
    suite.named("lowering::gradients_are_finite_differences", CPUS, |on| check_gradients(on, 100));
    let cards = &[GTX1080, H100, Gpu];
    suite.named("lowering::gradients_are_finite_differences", cards, |on| check_gradients(on, 20));
    suite.on(&[AVX512, AVX2, PORTABLE, GTX1080, H100], large_networks_agree_with_one_thread);
    suite.once(two_cpus_train_as_one_does);
    suite.once(two_cards_train_as_one_cpu_does);
}

/// The input, and then each parameter.
type Point = Vec<Vec<f64>>;

struct Case {
    seed: u64,
    builder: MlpBuilder,
    /// Of each activation.
    widths: Vec<usize>,
    rows: usize,
    input: Vec<f32>,
    targets: Vec<f32>,
}

fn draw(random: &mut Rng, len: usize, bound: f32) -> Vec<f32> {
    (0..len).map(|_| bound * (2.0 * random.f32() - 1.0)).collect()
}

fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&it| f64::from(it)).collect()
}

impl Case {
    fn new(seed: u64) -> Self {
        Self::sized(seed, [1..6, 3..36], 1..10, Activation::ALL)
    }

    fn sized(
        seed: u64,
        widths: [Range<usize>; 2],
        rows: Range<usize>,
        activations: &[Activation],
    ) -> Self {
        let random = &mut Rng::with_seed(seed);
        // With two widths, many activations can be added to one another.
        let choices = widths.map(|it| random.usize(it));
        let mut widths = vec![choices[random.usize(..2)]];
        let (mut builder, nodes) = (Mlp::builder(widths[0]).seed(seed), random.usize(1..10));
        // Some end in a chain of dense layers, which a whole-network kernel can take.
        let (surely_dense, chain) = (random.usize(..nodes), random.u8(..3) == 0);
        for node in 0..nodes {
            let mut width = widths[node];
            let skip =
                random.choice((0..node).filter(|&it| widths[it] == width).collect::<Vec<_>>());
            let kind = match node.cmp(&surely_dense) {
                Ordering::Equal => 9,
                Ordering::Less if chain => random.u8(4..6),
                Ordering::Greater if chain => random.u8(6..10),
                _ => random.u8(..10),
            };
            builder = match (kind, skip) {
                (0..4, Some(skip)) => builder.add_skip(skip),
                // A large epsilon keeps rows of nearly equal numbers well conditioned.
                (4, _) => builder.layer_norm_with_epsilon(0.1),
                (5, _) => builder.scale(),
                (kind, _) => {
                    width = choices[random.usize(..2)];
                    let dense = builder.dense(width, Identity);
                    if kind == 6 { dense.without_bias() } else { dense }
                }
            };
            if random.bool() {
                builder = builder.activation(activations[random.usize(..activations.len())]);
            }
            if random.u8(..5) == 0 {
                builder = builder.dropout(0.25);
            }
            widths.push(width);
        }
        let rows = random.usize(rows);
        let [input, targets] = [0, nodes].map(|at| draw(random, rows * widths[at], 1.5));
        Self { seed, builder, widths, rows, input, targets }
    }

    /// Some start with a run of frozen tensors, and some have others frozen here and there.
    fn network(&self, stream: &Stream) -> Result<Mlp> {
        let (mut mlp, random) =
            (self.builder.clone().build(stream)?, &mut Rng::with_seed(!self.seed));
        if self.seed.is_multiple_of(4) {
            mlp.force_layer_path();
        }
        let parameters = mlp.parameters().to_vec();
        let first_trained = if random.u8(..3) == 0 { random.usize(..=parameters.len()) } else { 0 };
        let scattered = random.bool();
        for (index, parameter) in parameters.iter().enumerate() {
            let (name, shape) = (parameter.name(), parameter.shape());
            let bound = shape.get(1).map_or(1.0, |&inputs| (3.0 / inputs as f32).sqrt());
            mlp.write_parameter(stream, name, &draw(random, shape.iter().product(), bound))?;
            let frozen = index < first_trained || (scattered && random.u8(..3) == 0);
            mlp.set_parameter_settings(name, ParameterSettings::new().frozen(frozen))?;
        }
        Ok(mlp)
    }

    /// The factors of each node's dropout in a network's first pass. They depend only on the seed
    /// and the node's number, so a network that passes ones up to that node shows them.
    fn masks(&self, mlp: &Mlp) -> Result<Vec<Option<Vec<f32>>>> {
        let stream = &Device::cpu().stream()?;
        let mask = |node: usize, dropout| {
            let width = self.widths[node + 1];
            let scales = (0..node).fold(Mlp::builder(1).seed(self.seed), |it, _| it.scale());
            let mut probe = scales.dense(width, Identity).dropout(dropout).build(stream)?;
            probe.write_parameter(stream, &format!("{}.weight", 2 * node), &vec![1.0; width])?;
            let mut mask = vec![0.0; self.rows * width];
            probe.forward(stream, &vec![1.0; self.rows], &mut mask).map(|()| mask)
        };
        let nodes = mlp.nodes().iter().enumerate();
        nodes.map(|(at, it)| (it.dropout > 0.0).then(|| mask(at, it.dropout)).transpose()).collect()
    }

    fn outputs(&self, mlp: &Mlp, point: &Point, masks: &[Option<Vec<f32>>]) -> Vec<f64> {
        let (mut activations, mut tensors) = (vec![point[0].clone()], point[1..].iter());
        let mut next = || tensors.next().expect("a tensor");
        for (index, node) in mlp.nodes().iter().enumerate() {
            let (x, width, mut y) = (&activations[index], self.widths[index], Vec::new());
            match node.kind {
                NodeKind::Dense { bias, .. } => {
                    let (weight, bias) = (next(), bias.then(&mut next));
                    for row in x.chunks(width) {
                        let products = weight.chunks(width).map(|it| dot(row, it)).enumerate();
                        y.extend(products.map(|(at, sum)| sum + bias.map_or(0.0, |it| it[at])));
                    }
                }
                NodeKind::LayerNorm { epsilon, .. } => {
                    let (weight, bias) = (next(), next());
                    for row in x.chunks(width) {
                        let mean = row.iter().sum::<f64>() / width as f64;
                        let row: Vec<_> = row.iter().map(|it| it - mean).collect();
                        let deviation =
                            (dot(&row, &row) / width as f64 + f64::from(epsilon)).sqrt();
                        y.extend((0..width).map(|at| row[at] / deviation * weight[at] + bias[at]));
                    }
                }
                NodeKind::Scale => {
                    y.extend(x.iter().zip(next().iter().cycle()).map(|(a, b)| a * b))
                }
                NodeKind::Add { skip, .. } => {
                    y.extend(x.iter().zip(&activations[skip]).map(|(a, b)| a + b));
                }
                _ => unreachable!(),
            }
            let mask = masks.get(index).and_then(Option::as_ref);
            for (at, value) in y.iter_mut().enumerate() {
                *value = activate(node.activation, *value) * mask.map_or(1.0, |it| it[at].into());
            }
            activations.push(y);
        }
        activations.pop().expect("an output")
    }

    fn loss(&self, outputs: &[f64]) -> f64 {
        let errors = outputs.iter().zip(&self.targets).map(|(a, &b)| (a - f64::from(b)).powi(2));
        errors.sum::<f64>() / outputs.len() as f64
    }

    fn data(&self) -> Result<Dataset> {
        let (values, width) = (self.targets.clone(), self.targets.len() / self.rows);
        let features = Features::Floats(self.input.clone());
        Dataset::new(features, self.widths[0], Targets::Values { values, width })
    }

    #[track_caller]
    fn assert_close(&self, what: &str, found: &[f32], expected: &[f64]) {
        let close =
            approx::relative_eq!(&widen(found)[..], expected, epsilon = 5e-5, max_relative = 5e-5);
        let (seed, builder) = (self.seed, &self.builder);
        assert!(close, "{what}: {found:?}, not {expected:?}, for seed {seed}, {builder:?}");
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Identity => x,
        Activation::Relu => x.max(0.0),
        Activation::LeakyRelu => x.max(0.01 * x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Selu => 1.050_700_987 * if x > 0.0 { x } else { 1.673_263_242 * x.exp_m1() },
        Activation::Mish => x * x.exp().ln_1p().tanh(),
        Activation::Softplus => x.exp().ln_1p(),
        Activation::Sine => x.sin(),
        _ => unreachable!(),
    }
}

fn check_gradients(on: &On, cases: usize) -> Outcome {
    let mut seeds = on.random();
    (0..cases).try_for_each(|_| check_case(&on.stream, &Case::new(seeds.below(1 << 30) as u64)))
}

/// Each tensor's gradient is checked along a random direction of its own.
fn check_case(stream: &Stream, case: &Case) -> Outcome {
    const STEP: f64 = 1e-8;
    let mut mlp = case.network(stream)?;
    let (first, masks) = (values(stream, &mlp)?, case.masks(&mlp)?);
    let point: Point = [&case.input].into_iter().chain(&first).map(|it| widen(it)).collect();
    let random = &mut Rng::with_seed(case.seed + 1);
    let directions: Point = point.iter().map(|it| widen(&draw(random, it.len(), 1.0))).collect();
    let slope = |index: usize| {
        if index > 0 && mlp.parameters()[index - 1].settings().frozen {
            return 0.0;
        }
        let [ahead, behind] = [STEP, -STEP].map(|step| {
            let mut moved = point.clone();
            moved[index].iter_mut().zip(&directions[index]).for_each(|(x, by)| *x += step * by);
            case.loss(&case.outputs(&mlp, &moved, &masks))
        });
        (ahead - behind) / (2.0 * STEP)
    };
    let slopes: Vec<_> = (0..point.len()).map(slope).collect();
    // `found` are the last tensors, with or without the input before them.
    let assert_slopes = |what, found: &[Vec<f32>], factor: f64| {
        let skipped = point.len() - found.len();
        let along = found.iter().zip(&directions[skipped..]);
        let along: Vec<_> = along.map(|(it, by)| (dot(&widen(it), by) / factor) as f32).collect();
        case.assert_close(what, &along, &slopes[skipped..]);
    };

    let (x, targets) = (stream.upload(&case.input)?, stream.upload(&case.targets)?);
    let (mut y, mut dy) = (stream.zeros(targets.len())?, stream.zeros(targets.len())?);
    let (mut dx, mut scorer) = (stream.zeros(x.len())?, Scorer::new(Loss::Mse));
    mlp.predict(stream, &x, &mut y)?;
    case.assert_close("predict", &stream.download(&y)?, &case.outputs(&mlp, &point, &[]));
    mlp.forward(stream, &x, &mut y)?;
    case.assert_close("forward", &stream.download(&y)?, &case.outputs(&mlp, &point, &masks));
    scorer.gradient(stream, y.matrix(case.rows, mlp.outputs())?, &targets, &mut dy)?;
    mlp.backward_to_input(stream, &dy, &mut dx)?;
    let found = [vec![stream.download(&dx)?], gradients(stream, &mlp)?].concat();
    assert_slopes("backward_to_input", &found, 1.0);
    mlp.accumulate(stream, &dy)?;
    assert_slopes("accumulate", &gradients(stream, &mlp)?, 2.0);

    // At a rate of 1, a step subtracts the gradient.
    let moves = |mlp: &Mlp| -> Result<Vec<Vec<f32>>> {
        let pairs = first.iter().zip(values(stream, mlp)?);
        Ok(pairs.map(|(was, now)| was.iter().zip(now).map(|(a, b)| a - b).collect()).collect())
    };
    Sgd::new(1.0).backward_step_to_input(stream, &mut mlp, &dy, &mut dx)?;
    assert_slopes("backward_step", &[vec![stream.download(&dx)?], moves(&mlp)?].concat(), 1.0);
    // Clipping that never bites makes the step store its gradients.
    for mut sgd in [Sgd::new(1.0), Sgd::new(1.0).clip_norm(1e9)] {
        let mut mlp = case.network(stream)?;
        sgd.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &targets))?;
        assert_slopes("train_step", &moves(&mlp)?, 1.0);
    }
    Ok(())
}

/// These take several tiles, several threads and the CPU's sparse kernels, and are too large for
/// finite differences. The seeds are fixed, as rounding could put a rare unit across ReLU's kink.
fn large_networks_agree_with_one_thread(on: &On) -> Outcome {
    let portable = Device::cpu_with_isa(1, "portable")?.stream()?;
    for seed in 0..if on.machine().is_some() { 2 } else { 8 } {
        let activations = [Activation::Relu, Activation::Relu, Activation::Mish];
        let case = Case::sized(seed, [8..100, 100..300], 30..150, &activations);
        let run = |stream: &Stream| -> Result<Vec<Vec<f32>>> {
            let (mut mlp, mut scorer) = (case.network(stream)?, Scorer::new(Loss::Mse));
            let (x, targets) = (stream.upload(&case.input)?, stream.upload(&case.targets)?);
            let (mut y, mut dx) = (stream.zeros(targets.len())?, stream.zeros(x.len())?);
            mlp.forward(stream, &x, &mut y)?;
            mlp.backward_to_input(stream, &targets, &mut dx)?;
            let slopes = gradients(stream, &mlp)?;
            Sgd::new(1.0).train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &targets))?;
            let ends = vec![stream.download(&y)?, stream.download(&dx)?];
            Ok([ends, slopes, values(stream, &mlp)?].concat())
        };
        for (index, (found, expected)) in run(&on.stream)?.iter().zip(run(&portable)?).enumerate() {
            let size = expected.iter().fold(1e-2f32, |most, it| most.max(it.abs()));
            let close = approx::abs_diff_eq!(&found[..], &expected[..], epsilon = 2e-5 * size);
            assert!(close, "tensor {index} differs for seed {seed}, {:?}", case.builder);
        }
    }
    Ok(())
}

/// Also holds the validation loss to the plain forward pass.
fn train_as_one_cpu_does(devices: &[Device], seeds: Range<u64>) -> Outcome {
    let cpu = &Device::cpu().stream()?;
    for case in seeds.map(Case::new) {
        let data = case.data()?;
        let train = |devices: &[Device], shares| -> Result<Vec<f32>> {
            let (sgd, mut loss) = (Sgd::new(0.02).momentum(0.5).weight_decay(0.1), f64::NAN);
            let mut trainer = Trainer::new(case.network(cpu)?, sgd, Loss::Mse);
            if case.seed % 3 == 0 {
                trainer = trainer.clip_norm(0.5);
            }
            let trainer =
                trainer.batch(5).epochs(2).validation(&data).devices(devices).shares(shares);
            let mlp = trainer.fit(&data, |it| loss = it.validation.map_or(loss, |it| it.loss))?;
            let trained = values(&mlp.device().stream()?, &mlp)?;
            let point = [&case.input].into_iter().chain(&trained).map(|it| widen(it)).collect();
            let expected = case.loss(&case.outputs(&mlp, &point, &[]));
            case.assert_close("validation", &[loss as f32], &[expected]);
            Ok(trained.concat())
        };
        let alone = widen(&train(&[Device::cpu()], Shares::Equal)?);
        let shares = Shares::Given(vec![1.0 + (case.seed % 4) as f64, 2.0]);
        case.assert_close("two devices", &train(devices, shares)?, &alone);
    }
    Ok(())
}

fn two_cpus_train_as_one_does() -> Outcome {
    train_as_one_cpu_does(&[Device::cpu(), Device::cpu()], 0..100)
}

fn two_cards_train_as_one_cpu_does() -> Outcome {
    simulate(machine(&["gtx1080"; 2]), |it| train_as_one_cpu_does(&it.devices()?, 100..120))
}
