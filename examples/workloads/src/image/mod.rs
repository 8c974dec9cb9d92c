//! A neural field: a hash grid and a narrow network learn a picture's colour at each position.

mod picture;

use std::time::{Duration, Instant};

use warpmill::Activation::{Identity, Relu};
use warpmill::{
    Adam, Batch, Device, Encoding, Error, HashGrid, Loss, Mlp, Precision, Result, Scorer,
};

pub use picture::Picture;

/// The steps between two waits for the device, so that a wait is a small part of a step's time.
const STEPS_A_SAMPLE: usize = 10;

/// How long to train.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The steps.
    pub steps: usize,
    /// The random pixels in each.
    pub batch: usize,
    /// How the factors of the matrix products are rounded.
    pub precision: Precision,
}

/// What training arrived at.
#[derive(Clone, Debug)]
pub struct Fit {
    /// The network's colour for every pixel.
    pub picture: Picture,
    /// The peak signal-to-noise ratio over the whole picture, in decibels.
    pub psnr: f64,
    /// The median time of a step, or `None` on a simulated card.
    pub median: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { steps: 300, batch: 16_384, precision: Precision::F32 }
    }
}

/// Fits `picture`. `progress` hears the steps so far, and the PSNR of the last few batches.
pub fn fit(
    device: &Device,
    picture: &Picture,
    settings: Settings,
    mut progress: impl FnMut(usize, f64),
) -> Result<Fit> {
    let stream = device.stream()?;
    let grid = HashGrid::new().levels(16).features(2).table_size(1 << 15);
    let mut mlp = Mlp::builder(2)
        .encode(Encoding::hash_grid(0..2, grid.base_resolution(16).growth(1.5)))
        .dense(64, Relu)
        .dense(64, Relu)
        .dense(3, Identity)
        .build(&stream)?;
    mlp.set_precision(settings.precision);
    let mut adam = Adam::new(0.01).betas(0.9, 0.99).epsilon(1e-15);
    let mut scorer = Scorer::new(Loss::Mse);

    let (positions, colours) =
        (stream.upload(&picture.positions())?, stream.upload(&picture.colours)?);
    let batch = Batch::new(&positions, &colours).sample(settings.batch, 0);
    let step = stream.capture(|| adam.train_step(&stream, &mut mlp, &mut scorer, batch))?;
    let mut times = Vec::new();
    for done in (0..settings.steps).step_by(STEPS_A_SAMPLE) {
        let (steps, start) = (STEPS_A_SAMPLE.min(settings.steps - done), Instant::now());
        (0..steps).try_for_each(|_| stream.replay(&step))?;
        stream.synchronize()?;
        times.push(start.elapsed() / steps as u32);
        progress(done + steps, psnr(scorer.take(&stream)?.mean_loss()));
    }
    times.sort();

    let mut fitted = stream.zeros(colours.len())?;
    mlp.predict(&stream, &positions, &mut fitted)?;
    let fitted = Picture { colours: stream.download(&fitted)?, ..*picture };
    let errors = fitted.colours.iter().zip(&picture.colours).map(|(a, b)| f64::from(a - b).powi(2));
    let mean_squared_error = errors.sum::<f64>() / picture.colours.len() as f64;
    if !mean_squared_error.is_finite() {
        return Err(Error::invalid(format!("the fitted picture on {device} is not finite")));
    }
    let median = times.get(times.len() / 2).copied().filter(|_| !device.is_simulated());
    Ok(Fit { picture: fitted, psnr: psnr(mean_squared_error), median })
}

fn psnr(mean_squared_error: f64) -> f64 {
    -10.0 * mean_squared_error.log10()
}
