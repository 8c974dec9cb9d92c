//! `warpmill bench image`: fits a neural field to a picture.

use anyhow::{Result, bail};
use serde_json::json;
use warpmill::{Device, Precision};
use warpmill_workloads::image::{Picture, Settings, fit};

use super::Options;
use crate::console::{Usage, progress_bar, say};

pub(super) fn run(options: &Options, device: &Device, precision: Precision) -> Result<()> {
    let picture = match (&options.file, &options.out) {
        (Some(file), Some(out)) if same_file::is_same_file(file, out).unwrap_or(false) => {
            bail!(Usage(format!("--out would overwrite the picture {}", file.display())));
        }
        (Some(file), _) => Picture::read(file)?,
        (None, _) => Picture::computed(options.n.unwrap_or(Picture::SIDE))?,
    };
    let usual = Settings::default();
    let (steps, batch) =
        (options.steps.unwrap_or(usual.steps), options.batchsize.unwrap_or(usual.batch));
    let bar = progress_bar(steps as u64, "[{bar:40}] step {pos} of {len}, {msg}");
    let fit = fit(device, &picture, Settings { steps, batch, precision }, move |done, psnr| {
        bar.set_message(format!("{psnr:.1} dB"));
        bar.set_position(done as u64);
    })?;

    let ([width, height], psnr) = (picture.size(), fit.psnr);
    if options.json {
        let object = json!({
            "workload": "image",
            "device": device.to_string(),
            "simulated": device.is_simulated(),
            "width": width,
            "height": height,
            "steps": steps,
            "batch": batch,
            "median_ms": fit.median.map(|time| time.as_nanos() as f64 / 1e6),
            "psnr": psnr,
        });
        say!("{object}")?;
    } else {
        let time = fit.median.map_or("simulated".into(), |time| format!("{time:.2?} each"));
        say!("{steps} steps of {batch} pixels on {device}: {time}")?;
        say!("PSNR over all {width}x{height} pixels: {psnr:.2} dB")?;
    }
    Ok(options.out.as_deref().map_or(Ok(()), |path| fit.picture.write(path))?)
}
