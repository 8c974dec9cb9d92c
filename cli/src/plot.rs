//! Line plots as PNG files. The font is in the binary, so they need none on the system.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::element::DashedPathElement;
use plotters::prelude::*;

const SIZE: (u32, u32) = (880, 560);
/// Plots are drawn this many times too large and then shrunk, which smooths their lines.
const ZOOM: u32 = 2;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const MARK_COLOUR: RGBColor = RGBColor(40, 40, 40);
/// The length of a mark's dashes, and of the gaps between them.
const DASH: u32 = 4 * ZOOM;
/// Lines with more points than this are drawn without markers.
const MOST_MARKERS: usize = 60;

/// How an axis is divided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    Linear,
    /// Linear, with ticks at whole numbers only.
    Counting,
    Logarithmic,
}

/// Named lines on two axes.
pub struct LinePlot {
    title: String,
    axes: [(String, Scale); 2],
    lines: Vec<(String, Vec<(f64, f64)>)>,
    /// What the legend calls the vertical marks, and where they are.
    marks: (String, Vec<f64>),
}

impl LinePlot {
    /// An empty plot. `x` and `y` are each axis's label and scale.
    pub fn new(title: &str, x: (&str, Scale), y: (&str, Scale)) -> Self {
        let axes = [x, y].map(|(label, scale)| (label.to_owned(), scale));
        Self { title: title.to_owned(), axes, lines: Vec::new(), marks: Default::default() }
    }

    /// Adds a line through those of `points` that the axes can show, if there are any.
    pub fn add_line(&mut self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        let [x_scale, y_scale] = [self.axes[0].1, self.axes[1].1];
        let shows = |&(x, y): &(f64, f64)| {
            x_scale.transform(x).is_finite() && y_scale.transform(y).is_finite()
        };
        let points: Vec<_> = points.into_iter().filter(shows).collect();
        if !points.is_empty() {
            self.lines.push((name.to_owned(), points));
        }
    }

    /// Draws a dashed vertical line at each of `places`, with one entry in the legend.
    pub fn mark(&mut self, name: &str, places: impl IntoIterator<Item = f64>) {
        self.marks = (name.to_owned(), places.into_iter().collect());
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let png = self.to_png().with_context(|| format!("cannot draw {}", path.display()))?;
        std::fs::write(path, png).with_context(|| path.display().to_string())
    }

    fn to_png(&self) -> Result<Vec<u8>> {
        let size = (SIZE.0 * ZOOM, SIZE.1 * ZOOM);
        let mut pixels = vec![u8::MAX; (size.0 * size.1 * 3) as usize];
        self.draw(&BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area())?;

        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, SIZE.0, SIZE.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.write_header()?.write_image_data(&shrink(&pixels))?;
        Ok(png)
    }

    fn draw(&self, area: &DrawingArea<BitMapBackend, plotters::coord::Shift>) -> Result<()> {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| anyhow!("the built-in font is unreadable"))?;
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let marks = || self.marks.1.iter().copied();
        let x = Axis::around(points().map(|point| point.0).chain(marks()), self.axes[0].1);
        let y = Axis::around(points().map(|point| point.1), self.axes[1].1);
        let legend = emptiest_corner(points().map(|point| (x.share(point.0), y.share(point.1))));
        let height = y.range();
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 22 * ZOOM))
            .margin(16 * ZOOM)
            .margin_right(28 * ZOOM)
            .x_label_area_size(48 * ZOOM)
            .y_label_area_size(84 * ZOOM)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .x_desc(&self.axes[0].0)
            .y_desc(&self.axes[1].0)
            .label_style((FONT, 16 * ZOOM))
            .axis_style(RGBColor(90, 90, 90).stroke_width(ZOOM))
            .bold_line_style(RGBColor(224, 224, 224).stroke_width(ZOOM))
            .set_all_tick_mark_size(4 * ZOOM)
            .draw()?;
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.into_iter().cycle()) {
            let marker = if points.len() <= MOST_MARKERS { 3 * ZOOM } else { ZOOM };
            let style = colour.filled().stroke_width(2 * ZOOM);
            let swatch = move |(x, y)| PathElement::new([(x, y), (x + 20 * ZOOM as i32, y)], style);
            // Drawn as one path, a line would have spikes at its sharp corners.
            chart.draw_series(points.windows(2).map(|ends| PathElement::new(ends, style)))?;
            let markers = points.iter().map(|&point| Circle::new(point, marker, style));
            chart.draw_series(markers)?.label(name).legend(swatch);
        }
        if marks().next().is_some() {
            let style = MARK_COLOUR.stroke_width(ZOOM);
            let dashes = marks().map(|x| {
                DashedPathElement::new([(x, height.start), (x, height.end)], DASH, DASH, style)
            });
            let swatch = move |(x, y)| {
                DashedPathElement::new([(x, y), (x + 20 * ZOOM as i32, y)], DASH, DASH, style)
            };
            chart.draw_series(dashes)?.label(&self.marks.0).legend(swatch);
        }
        chart
            .configure_series_labels()
            .position(legend)
            .margin(10 * ZOOM)
            .legend_area_size(28 * ZOOM)
            .label_font((FONT, 16 * ZOOM))
            .background_style(WHITE.mix(0.9))
            .border_style(RGBColor(160, 160, 160))
            .draw()?;
        Ok(area.present()?)
    }
}

impl Scale {
    /// Maps a value to the coordinate in which the axis is linear.
    fn transform(self, value: f64) -> f64 {
        if self == Self::Logarithmic { value.log10() } else { value }
    }
}

/// An axis, with its limits after [`Scale::transform`].
struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
}

impl Axis {
    const MOST_TICKS: f64 = 10.0;

    fn around(values: impl Iterator<Item = f64>, scale: Scale) -> Self {
        let ends = values.map(|value| (scale.transform(value), scale.transform(value)));
        let (low, high) = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
        let is_flat = high - low <= 1e-6 * high.abs();
        let margin = match scale {
            Scale::Linear if is_flat && high != 0.0 => 0.05 * high.abs(),
            _ if is_flat => 0.5,
            // Wide enough for a tick at 1, 2 or 5 times a power of ten.
            Scale::Logarithmic if high - low < 0.5 => 0.25,
            _ => 0.04 * (high - low),
        };
        Self { scale, low: low - margin, high: high + margin }
    }

    /// How far along `value` lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        (self.scale.transform(value) - self.low) / (self.high - self.low)
    }

    /// The distance between ticks: 1, 2 or 5 times a power of ten.
    fn step(&self) -> f64 {
        let least = (self.high - self.low) / Self::MOST_TICKS;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|k| k * power >= least).unwrap_or(10.0) * power;
        if self.scale == Scale::Linear { step } else { step.max(1.0) }
    }

    fn ticks(&self) -> Vec<f64> {
        let step = self.step();
        let steps = (self.low / step).floor() as i64..=(self.high / step).ceil() as i64;
        let within_decade: &[f64] =
            if self.high - self.low < 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let mut ticks: Vec<f64> = match self.scale {
            Scale::Logarithmic => steps
                .flat_map(|k| within_decade.iter().map(move |m| m * 10f64.powf(k as f64 * step)))
                .collect(),
            _ => steps.map(|k| k as f64 * step).collect(),
        };
        ticks.retain(|&tick| (0.0..=1.0).contains(&self.share(tick)));
        ticks
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks() }
    }

    fn range(&self) -> Range<f64> {
        match self.scale {
            Scale::Logarithmic => 10f64.powf(self.low)..10f64.powf(self.high),
            _ => self.low..self.high,
        }
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, &value: &f64) -> String {
        let finest = if self.scale == Scale::Logarithmic { value } else { self.step() };
        let last_digit = (finest.log10() + 1e-9).floor();
        if value == 0.0 || last_digit >= -4.0 && value.abs() < 1e6 {
            return format!("{value:.*}", (-last_digit).clamp(0.0, 4.0) as usize);
        }
        let first_digit = (value.abs().log10() + 1e-9).floor();
        format!("{value:.*e}", (first_digit - last_digit) as usize)
    }
}

/// The corner that is farthest from every point, each given as shares of the axes.
fn emptiest_corner(points: impl Iterator<Item = (f64, f64)> + Clone) -> SeriesLabelPosition {
    use SeriesLabelPosition::{LowerLeft, LowerRight, UpperLeft, UpperRight};
    let room = |&(x, y, _): &(f64, f64, _)| {
        points.clone().map(|point| (point.0 - x).hypot(point.1 - y)).fold(f64::MAX, f64::min)
    };
    let corners = [
        (0.1, 0.1, LowerLeft),
        (0.9, 0.1, LowerRight),
        (0.1, 0.9, UpperLeft),
        (0.9, 0.9, UpperRight),
    ];
    let best = corners.into_iter().max_by(|one, other| room(one).total_cmp(&room(other)));
    best.map_or(UpperRight, |(.., corner)| corner)
}

/// Averages each square of [`ZOOM`] by [`ZOOM`] pixels.
fn shrink(pixels: &[u8]) -> Vec<u8> {
    const { assert!(ZOOM == 2) };
    let line = (SIZE.0 * ZOOM * 3) as usize;
    let mut small = Vec::with_capacity(pixels.len() / 4);
    for (upper, lower) in pixels.chunks(2 * line).map(|pair| pair.split_at(line)) {
        for (a, b) in upper.as_chunks::<6>().0.iter().zip(lower.as_chunks::<6>().0) {
            let mean =
                |c: usize| (a[c] as u16 + a[c + 3] as u16 + b[c] as u16 + b[c + 3] as u16) / 4;
            small.extend_from_slice(&[mean(0) as u8, mean(1) as u8, mean(2) as u8]);
        }
    }
    small
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(values: &[f64], scale: Scale) -> String {
        let axis = Axis::around(values.iter().copied(), scale);
        axis.ticks().iter().map(|tick| axis.format_ext(tick)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_differ() {
        assert_eq!(labels(&[1.0, 3.0], Scale::Counting), "1 2 3");
        assert_eq!(labels(&[1.0], Scale::Counting), "1");
        assert_eq!(labels(&[0.0, 0.24], Scale::Linear), "0.00 0.05 0.10 0.15 0.20");
        assert_eq!(labels(&[2e7, 4.4e7], Scale::Linear), "2.0e7 2.5e7 3.0e7 3.5e7 4.0e7");
        assert_eq!(labels(&[1e-5, 1.0], Scale::Logarithmic), "1e-5 0.0001 0.001 0.01 0.1 1");
        assert_eq!(labels(&[1.0, 20.0], Scale::Logarithmic), "1 2 5 10 20");
    }

    #[test]
    fn points_that_cannot_be_shown_are_left_out() {
        let mut plot = LinePlot::new("title", ("x", Scale::Logarithmic), ("y", Scale::Linear));
        plot.add_line("none", [(0.0, 1.0), (1.0, f64::NAN)]);
        plot.add_line("one", [(1.0, f64::INFINITY), (2.0, 0.0)]);
        assert_eq!(plot.lines, [("one".to_owned(), vec![(2.0, 0.0)])]);
        let unmarked = plot.to_png().unwrap();
        assert!(unmarked.starts_with(b"\x89PNG"));
        plot.mark("kept", [2.0]);
        assert!(plot.to_png().unwrap() != unmarked);
    }
}
