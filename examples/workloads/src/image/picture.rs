//! Pictures as numbers, and as PNG files.

use std::error::Error as StdError;
use std::io::Cursor;
use std::path::Path;

use png::{ColorType, Transformations};
use warpmill::{Error, Result};

/// Training holds 32 bytes for each, so this many take 2 GiB.
const MOST_PIXELS: usize = 1 << 26;

/// Red, green and blue for each pixel, row by row from the top, with 1 as the brightest.
#[derive(Clone, Debug)]
pub struct Picture {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) colours: Vec<f32>,
}

impl Picture {
    /// The side of a computed picture, unless one is asked for.
    pub const SIDE: usize = 512;

    /// A Julia set, which has smooth regions, sharp edges and detail at every scale.
    pub fn computed(side: usize) -> Result<Self> {
        check_size(side, side).map_err(Error::invalid)?;
        let mut picture = Self { width: side, height: side, colours: Vec::new() };
        let positions = picture.positions();
        picture.colours = positions.as_chunks().0.iter().flat_map(|&at| julia(at)).collect();
        Ok(picture)
    }

    /// Any PNG file, at 8 bits a channel and without its transparency.
    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
    }

    /// Writes a PNG file.
    pub fn write(&self, path: &Path) -> Result<()> {
        self.encode(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
    }

    /// The width and the height.
    pub fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    /// The centre of each pixel in the unit square.
    pub(super) fn positions(&self) -> Vec<f32> {
        let centre = |index: usize, count: usize| (index as f32 + 0.5) / count as f32;
        let (width, height) = (self.width, self.height);
        (0..width * height)
            .flat_map(|at| [centre(at % width, width), centre(at / width, height)])
            .collect()
    }

    fn decode(path: &Path) -> std::result::Result<Self, Box<dyn StdError>> {
        let mut decoder = png::Decoder::new(Cursor::new(std::fs::read(path)?));
        decoder.set_transformations(Transformations::normalize_to_color8());
        let unreadable = |error| format!("it is not a whole PNG file ({error})");
        let mut reader = decoder.read_info().map_err(unreadable)?;
        let [width, height] = <[u32; 2]>::from(reader.info().size()).map(|side| side as usize);
        check_size(width, height)?;
        let mut bytes = vec![0; reader.output_buffer_size().unwrap_or(0)];
        let frame = reader.next_frame(&mut bytes).map_err(unreadable)?;
        let pixels = bytes.chunks(frame.color_type.samples()).flat_map(|pixel| match *pixel {
            [red, green, blue, ..] => [red, green, blue],
            _ => [pixel[0]; 3],
        });
        Ok(Self { width, height, colours: pixels.map(|byte| f32::from(byte) / 255.0).collect() })
    }

    fn encode(&self, path: &Path) -> std::result::Result<(), Box<dyn StdError>> {
        let bytes: Vec<_> = self.colours.iter().map(|it| (it * 255.0).round() as u8).collect();
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.width as u32, self.height as u32);
        encoder.set_color(ColorType::Rgb);
        encoder.write_header()?.write_image_data(&bytes)?;
        Ok(std::fs::write(path, file)?)
    }
}

fn check_size(width: usize, height: usize) -> std::result::Result<(), String> {
    match width.saturating_mul(height) {
        1..=MOST_PIXELS => Ok(()),
        _ => Err(format!("the picture is {width} by {height}; use 1 to {MOST_PIXELS} pixels")),
    }
}

/// Colours a point by how soon `z² + c` carries it away, interpolated between whole steps.
fn julia([x, y]: [f32; 2]) -> [f32; 3] {
    let (mut re, mut im) = (2.4 * x - 1.2, 2.4 * y - 1.2);
    for step in 0..100 {
        (re, im) = (re * re - im * im - 0.8, 2.0 * re * im + 0.156);
        let square = re * re + im * im;
        if square > 256.0 {
            let time = (step as f32 + 4.0 - square.log2().log2()).max(0.0).sqrt();
            return [0.0, 0.6, 1.2].map(|phase| 0.5 + 0.5 * (0.8 * time + 2.4 + phase).cos());
        }
    }
    [0.05, 0.05, 0.15]
}
