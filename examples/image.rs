//! Fits a neural field to a picture, and writes what it learned to `fitted.png`.
//!
//! `cargo run --release --example image [PNG]`. The network and its training loop are in
//! `workloads/src/image/mod.rs`.

use warpmill::{Device, Result};
use warpmill_workloads::image::{self, Picture, Settings};

fn main() -> Result<()> {
    let picture = match std::env::args_os().nth(1) {
        Some(path) => Picture::read(path.as_ref())?,
        None => Picture::computed(Picture::SIDE)?,
    };
    let fit = image::fit(&Device::best()?, &picture, Settings::default(), |steps, psnr| {
        println!("step {steps:>3}: {psnr:.1} dB");
    })?;
    println!("the whole picture: {:.2} dB", fit.psnr);
    fit.picture.write("fitted.png".as_ref())
}
