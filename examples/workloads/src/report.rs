//! What a workload measured.

use std::fmt;
use std::time::Duration;

use warpmill::Device;

/// One size of one workload on one device, with its results checked.
#[derive(Clone, Debug)]
pub struct Report {
    /// `add`, `interaction`, `gemm`, `training`, `inference`, or one of the operations.
    pub workload: &'static str,
    /// Where it ran. A plain loop always runs on one core of the host.
    pub device: Device,
    /// The size: `n`, after `m` and `k` for a matrix product, or after `m` for an operation.
    /// A network has `batch` and `weights`.
    pub size: Vec<(&'static str, usize)>,
    /// What one evaluation does.
    pub work: Work,
    /// warpmill's own way of doing it, then those to compare with.
    pub timings: Vec<Timing>,
}

/// The amount of work that sets a workload's speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Bytes read and written.
    Bytes(f64),
    /// Floating-point operations.
    Flops(f64),
}

/// How long one evaluation takes in one way.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The way.
    pub method: Method,
    /// The median, or `None` on a simulated card.
    pub median: Option<Duration>,
}

/// A way to evaluate a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// warpmill's kernel, with the data already on the device.
    Kernel,
    /// From host memory to host memory, with whatever copies that takes.
    EndToEnd,
    /// cuBLAS, with the data already on the card.
    Cublas,
    /// A loop in plain Rust, on one core.
    PlainLoop,
}

impl Method {
    /// What a table calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::EndToEnd => "end to end",
            Self::Cublas => "cuBLAS",
            Self::PlainLoop => "plain loop",
        }
    }
}

impl Work {
    /// The billions a second, if this takes `time`.
    pub fn rate(self, time: Duration) -> f64 {
        let (Self::Bytes(amount) | Self::Flops(amount)) = self;
        amount / time.as_secs_f64().max(1e-9) / 1e9
    }

    /// The unit of [`Self::rate`].
    pub fn unit(self) -> &'static str {
        match self {
            Self::Bytes(_) => "GB/s",
            Self::Flops(_) => "GFLOP/s",
        }
    }
}

impl Report {
    /// The line that goes above reports.
    pub const HEADER: &str =
        "workload                size  method          median               rate  device";
}

/// A line for each timing.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.size.iter().map(|(_, len)| len.to_string()).collect::<Vec<_>>().join("x");
        for &Timing { method, median } in &self.timings {
            let (time, rate) = median.map_or(("simulated".into(), "-".into()), |time| {
                (format!("{time:.2?}"), format!("{:.1} {}", self.work.rate(time), self.work.unit()))
            });
            write!(
                f,
                "{:<11} {size:>16}  {:<10} {time:>11} {rate:>18}  ",
                self.workload,
                method.name()
            )?;
            match method {
                Method::PlainLoop => writeln!(f, "CPU (1 thread)")?,
                _ => writeln!(f, "{}", self.device)?,
            }
        }
        Ok(())
    }
}
