//! An epoch's figures as Chainer shows them: a table, `log.json` and two plots.

use std::path::Path;

use anyhow::Result;
use serde::ser::{Serialize, SerializeMap, Serializer};
use warpmill::train::{Epoch, Metrics};
use warpmill::{Device, Mlp};
use warpmill_data::Plan;

use super::network;
use super::options::Options;
use crate::console::{say, six_digits};
use crate::plot::{LinePlot, Scale};

pub const PLOTS: [&str; 2] = ["loss.png", "accuracy.png"];

/// What is shown before the table.
pub struct Header<'a> {
    pub options: &'a Options,
    pub devices: &'a [Device],
    pub plan: &'a Plan,
    /// The first member's network.
    pub mlp: &'a Mlp,
    /// Whether that came from a file, and not from the plan.
    pub is_saved: bool,
    pub auto: bool,
    pub loss: &'a [String],
}

/// The figures that `epoch` has, by name, but for its number.
fn figures(epoch: &Epoch) -> impl Iterator<Item = (&'static str, f64)> {
    let figures = [
        ("main/loss", Some(epoch.training.loss)),
        ("validation/main/loss", epoch.validation.map(|metrics| metrics.loss)),
        ("main/accuracy", epoch.training.accuracy),
        ("validation/main/accuracy", epoch.validation.and_then(|metrics| metrics.accuracy)),
        ("elapsed_time", Some(epoch.elapsed.as_secs_f64())),
    ];
    figures.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

/// Prints the devices and the settings: for `--auto` all that it chose, else Chainer's lines.
pub fn print_header(header: &Header) -> Result<()> {
    let Header { options, devices, plan, .. } = header;
    let number = |device: &Device| device.ordinal().map_or("-1".to_owned(), |n| n.to_string());
    say!("GPU: {}", devices.iter().map(number).collect::<Vec<_>>().join(","))?;
    say!("# device: {}", devices.iter().map(Device::to_string).collect::<Vec<_>>().join(", "))?;
    if devices.iter().any(Device::is_simulated) {
        say!("# simulated: the times below are the simulator's, not a GPU's")?;
    }
    let described = plan.describe();
    match header.auto && !header.is_saved {
        true => say!("# network: {}", described[0].1)?,
        false => print_layers(header.mlp)?,
    }
    if let Some(choice) = options.network.first_weights() {
        say!("# first weights: {choice}")?;
    }
    header.loss.iter().try_for_each(|line| say!("# {line}"))?;
    let is_shown = |name| header.auto || name == "ensemble" && plan.members > 1;
    for (name, words) in described.into_iter().skip(1).filter(|(name, _)| is_shown(*name)) {
        say!("# {name}: {words}")?;
    }
    if header.auto {
        return say!("");
    }
    say!("# Minibatch-size: {}", plan.batch)?;
    say!("# epoch: {}\n", plan.epochs)
}

fn print_layers(mlp: &Mlp) -> Result<()> {
    let widths = network::hidden_widths(mlp.layers());
    match &widths[..] {
        [first, second] if first == second => say!("# unit: {first}")?,
        [] => say!("# hidden: none")?,
        _ => {
            say!("# hidden: {}", widths.iter().map(usize::to_string).collect::<Vec<_>>().join(","))?
        }
    }
    network::extensions(mlp.nodes()).map_or(Ok(()), |extensions| say!("# with: {extensions}"))
}

/// Prints the row of `epoch`, under the columns' names if it `is_first`.
pub fn print_row(epoch: &Epoch, is_first: bool) -> Result<()> {
    let figures = figures(epoch).map(|(name, value)| (name, six_digits(value)));
    let (mut names, mut values) = (String::new(), String::new());
    for (name, value) in [("epoch", epoch.number.to_string())].into_iter().chain(figures) {
        let width = name.len().max(10) + 1;
        names += &format!("{name:width$} ");
        values += &format!("{value:width$} ");
    }
    if is_first {
        say!("{}", names.trim_end())?;
    }
    say!("{}", values.trim_end())
}

pub fn log_json(history: &[Epoch]) -> Result<String> {
    struct Entry<'a>(&'a Epoch);

    impl Serialize for Entry<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut map = serializer.serialize_map(None)?;
            map.serialize_entry("epoch", &self.0.number)?;
            figures(self.0).try_for_each(|(name, value)| map.serialize_entry(name, &value))?;
            map.end()
        }
    }
    Ok(serde_json::to_string_pretty(&history.iter().map(Entry).collect::<Vec<_>>())? + "\n")
}

/// Draws the loss, and the accuracy if there is one, and marks the epochs that are `kept`.
pub fn draw_plots(history: &[Epoch], kept: &[usize], folder: &Path) -> Result<()> {
    let draw = |file, title: &str, figure: fn(Metrics) -> Option<f64>| {
        if !history.iter().any(|epoch| figure(epoch.training).is_some()) {
            return Ok(());
        }
        let y_label = title.to_lowercase();
        let mut plot = LinePlot::new(title, ("epoch", Scale::Counting), (&y_label, Scale::Linear));
        let line = |set: fn(&Epoch) -> Option<Metrics>| {
            history
                .iter()
                .filter_map(move |epoch| Some((epoch.number as f64, figure(set(epoch)?)?)))
        };
        plot.add_line("training", line(|epoch| Some(epoch.training)));
        plot.add_line("validation", line(|epoch| epoch.validation));
        let name = match kept {
            [epoch] => format!("kept: epoch {epoch}"),
            _ => "kept by each network".into(),
        };
        plot.mark(&name, kept.iter().map(|&epoch| epoch as f64));
        plot.save(&folder.join(file))
    };
    draw(PLOTS[0], "Loss", |metrics| Some(metrics.loss))?;
    draw(PLOTS[1], "Accuracy", |metrics| metrics.accuracy)
}
