//! `warpmill bench`: times a workload, and checks its results.

mod image;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use warpmill_workloads::{Method, Report, add, gemm, interaction, network, operations};

use crate::console::{Usage, notice, positive, say};
use crate::devices::DeviceOptions;
use crate::flags::PrecisionChoice;
use crate::plot::{LinePlot, Scale};

#[derive(clap::Args)]
pub struct Options {
    workload: Workload,
    /// The elements, the nodes, a matrix's columns, or a computed picture's side [default:
    /// 32000000, a sweep, 2048, 1024, 512]
    #[arg(long, value_parser = positive)]
    n: Option<usize>,
    /// gemm: the product's rows [default: N]; operations: the rows [default: 16384]
    #[arg(long, value_parser = positive)]
    m: Option<usize>,
    /// gemm: the terms in each sum [default: N]
    #[arg(long, value_parser = positive)]
    k: Option<usize>,
    /// network: its widths, from the inputs to the outputs [default: 32,64,64,64,3]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = positive)]
    layers: Option<Vec<usize>>,
    /// network, image: the rows in a batch [default: 65536, 16384]
    #[arg(short, long, visible_alias = "batch", value_name = "ROWS", value_parser = positive)]
    batchsize: Option<usize>,
    /// network, image: how the factors of matrix products are rounded [default: f32]
    #[arg(long, value_enum)]
    precision: Option<PrecisionChoice>,
    /// network: time inference instead of a training step
    #[arg(long)]
    predict: bool,
    /// image: the picture to fit [default: one that is computed]
    #[arg(long, value_name = "PNG", conflicts_with = "n")]
    file: Option<PathBuf>,
    /// image: the training steps [default: 300]
    #[arg(long, value_name = "N", value_parser = positive)]
    steps: Option<usize>,
    /// image: where to write the fitted picture
    #[arg(short, long, value_name = "PNG")]
    out: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// All but image: draw time against N as a PNG file; without --n, N is swept
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Workload {
    /// The sum of two f32 arrays
    Add,
    /// y = tanh(J x) in f64
    Interaction,
    /// The product of two f32 matrices
    Gemm,
    /// Each operation on the rows, columns or elements of an f32 matrix
    Operations,
    /// A training step, or inference, of dense layers with ReLU
    Network,
    /// A neural field that learns a picture's colour at each position
    Image,
}

pub fn run(options: Options, devices: &DeviceOptions) -> Result<()> {
    options.validate()?;
    let Options { workload, m, k, json, ref plot, .. } = options;
    let device = devices.open_one("bench")?;
    let precision = options.precision.unwrap_or_default().on(std::slice::from_ref(&device));
    if workload == Workload::Image {
        return image::run(&options, &device, precision);
    }
    if device.is_simulated() {
        notice!("{device} runs each case once, to check it, and is not timed");
    }
    let mut compared = vec![devices.cpu()?, device.clone()];
    compared.dedup();

    let mut reports = Vec::new();
    for n in options.sizes() {
        let measured = match workload {
            Workload::Add => vec![add::measure(&device, n)?],
            Workload::Interaction => interaction::measure(&compared, n)?,
            Workload::Gemm => vec![gemm::measure(&device, [m.unwrap_or(n), k.unwrap_or(n), n])?],
            Workload::Operations => {
                operations::measure(&device, [m.unwrap_or(operations::SHAPE[0]), n])?
            }
            Workload::Image => Vec::new(),
            Workload::Network => {
                let layers = options.layers.as_deref().unwrap_or(&network::LAYERS);
                let case = network::Case { layers, batch: n, precision };
                vec![match options.predict {
                    true => case.measure_inference(&device)?,
                    false => case.measure_training(&device)?,
                }]
            }
        };
        for report in measured {
            if reports.is_empty() && !json {
                say!("{}", Report::HEADER)?;
            }
            let text = if json { to_json(&report).to_string() } else { report.to_string() };
            say!("{}", text.trim_end())?;
            reports.push((n, report));
        }
    }
    plot.as_deref().map_or(Ok(()), |path| draw(&reports, path))
}

impl Options {
    /// Refuses the flags that the workload would ignore.
    fn validate(&self) -> Result<()> {
        use Workload::{Add, Gemm, Image, Interaction, Network, Operations};

        let flags: [(_, _, &[_]); _] = [
            ("n", self.n.is_some(), &[Add, Interaction, Gemm, Operations, Image]),
            ("m", self.m.is_some(), &[Gemm, Operations]),
            ("k", self.k.is_some(), &[Gemm]),
            ("layers", self.layers.is_some(), &[Network]),
            ("batchsize", self.batchsize.is_some(), &[Network, Image]),
            ("precision", self.precision.is_some(), &[Network, Image]),
            ("predict", self.predict, &[Network]),
            ("file", self.file.is_some(), &[Image]),
            ("steps", self.steps.is_some(), &[Image]),
            ("out", self.out.is_some(), &[Image]),
            ("plot", self.plot.is_some(), &[Add, Interaction, Gemm, Operations, Network]),
        ];
        for (flag, is_given, workloads) in flags {
            if is_given && !workloads.contains(&self.workload) {
                let names = workloads.iter().map(|it| format!("{it:?}").to_lowercase());
                bail!(Usage(format!("--{flag} is only for {}", Vec::from_iter(names).join(", "))));
            }
        }
        if self.layers.as_ref().is_some_and(|layers| layers.len() < 2) {
            bail!(Usage("--layers needs the inputs and the outputs, such as 32,64,3".into()));
        }
        Ok(())
    }

    fn sizes(&self) -> Vec<usize> {
        match (self.n.or(self.batchsize), self.workload, self.plot.is_some()) {
            (Some(n), ..) => vec![n],
            (None, Workload::Add, false) => vec![add::LEN],
            (None, Workload::Add, true) => {
                (0..8).rev().map(|k| add::LEN / 10usize.pow(k)).collect()
            }
            (None, Workload::Interaction, _) => interaction::SWEEP.to_vec(),
            (None, Workload::Gemm, false) => vec![gemm::SIDE],
            (None, Workload::Gemm, true) => (0..8).rev().map(|k| gemm::SIDE >> k).collect(),
            (None, Workload::Operations, false) => vec![operations::SHAPE[1]],
            (None, Workload::Operations, true) => {
                (0..8).rev().map(|k| operations::SHAPE[1] >> k).collect()
            }
            (None, Workload::Image, _) => Vec::new(),
            (None, Workload::Network, false) => vec![network::BATCH],
            (None, Workload::Network, true) => {
                (0..8).rev().map(|k| network::BATCH >> (2 * k)).collect()
            }
        }
    }
}

/// `median_ms` is the first timing's. Each other is under its method's name.
fn to_json(report: &Report) -> Value {
    let mut object = json!({
        "workload": report.workload,
        "device": report.device.to_string(),
        "simulated": report.device.is_simulated(),
    });
    for &(name, len) in &report.size {
        object[name] = len.into();
    }
    for (index, timing) in report.timings.iter().enumerate() {
        let milliseconds = timing.median.map(|time| time.as_nanos() as f64 / 1e6).into();
        if index == 0 {
            object["method"] = timing.method.name().into();
            object["median_ms"] = milliseconds;
            object["rate"] = timing.median.map(|time| report.work.rate(time)).into();
            object["rate_unit"] = report.work.unit().into();
        } else {
            object[timing.method.name().to_lowercase().replace(' ', "_") + "_ms"] = milliseconds;
        }
    }
    object
}

fn draw(reports: &[(usize, Report)], path: &Path) -> Result<()> {
    let workload = reports.first().map_or("", |(_, report)| report.workload);
    let several = reports.iter().any(|(_, report)| report.workload != workload);
    let mut lines: Vec<(String, Vec<(f64, f64)>)> = Vec::new();
    for (n, report) in reports {
        for timing in &report.timings {
            let name = match timing.method {
                _ if several => report.workload.into(),
                Method::PlainLoop => timing.method.name().into(),
                method => format!("{}, {}", report.device, method.name()),
            };
            let point = timing.median.map(|time| (*n as f64, time.as_secs_f64()));
            match lines.iter_mut().find(|(known, _)| *known == name) {
                Some((_, points)) => points.extend(point),
                None => lines.push((name, point.into_iter().collect())),
            }
        }
    }
    let title = if several { "operations" } else { workload };
    let mut plot = LinePlot::new(title, ("N", Scale::Logarithmic), ("seconds", Scale::Logarithmic));
    lines.into_iter().for_each(|(name, points)| plot.add_line(&name, points));
    plot.save(path)
}
