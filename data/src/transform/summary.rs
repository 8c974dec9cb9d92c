//! What the transforms do, in words.

use std::fmt;

use super::Transform;
use super::date::Date;
use super::number::{Constant, Number};
use crate::text::{counted, number};
use crate::{Message, Recipe, Setting};

/// The most columns that a note lists.
const MOST_LISTED: usize = 8;

/// A line for each thing that `recipe` does to some of its columns, besides scaling them.
pub fn notes(recipe: &Recipe) -> Vec<Message> {
    let transforms = recipe.scaling.transforms();
    // `detail` picks the columns, and may add a word on each.
    let line = |start: &str, detail: &dyn Fn(&Transform) -> Option<String>| {
        let entry = |(column, transform)| {
            let (detail, name) = (detail(transform)?, recipe.column_name(column).brief());
            Some(if detail.is_empty() { name } else { format!("{name} ({detail})") })
        };
        let entries: Vec<String> = transforms.iter().enumerate().filter_map(entry).collect();
        list(start, &entries)
    };
    let only_if = |holds: bool| holds.then(String::new);
    let dates = line("read as dates:", &|it| {
        Some(it.as_date()?.order.map_or("", |order| order.words()).to_owned())
    });
    let one_hot = line("one-hot encoded", &|transform| match transform {
        Transform::OneHot(it) if it.width() > 0 => Some(counted(it.values, "value")),
        _ => None,
    });
    let embedded = line("embedded", &|transform| match transform {
        Transform::Embedding(it) => Some(embedded_values(it.values, it.has_rare_values())),
        _ => None,
    });
    let bins = transforms.iter().filter_map(|transform| match transform {
        Transform::Number(Number { bins, .. }) if !bins.is_empty() => Some(bins.len()),
        _ => None,
    });
    let (columns, bins) = (bins.clone().count(), bins.sum::<usize>());
    let binned = (columns > 0).then(|| {
        note!("{bins} of the features are bins of {}", counted(columns, "numeric column"))
    });
    let gaps =
        line("gaps are marked for the model in", &|it| only_if(it.knows_gaps() && it.width() > 0));
    let constants = line("the model ignores columns that do not vary in training:", &|it| {
        only_if(it.width() == 0)
    });
    let ids = recipe
        .schema
        .iter()
        .flat_map(|schema| schema.ids.iter().map(|name| schema.name_of(name).brief()));
    let ids = list("left out as ids:", &ids.collect::<Vec<_>>())
        .map(|note| note.advise("{} makes an input of one", &[Setting::Include]));
    let dates = dates.map(|note| note.advise("{} takes one as text", &[Setting::Categorical]));
    let nothing = transforms.iter().all(|it| it.width() == 0);
    let nothing = nothing.then(|| warning!("no column varies, so every row gets one prediction"));
    [binned, dates, one_hot, embedded, gaps, ids, constants, nothing]
        .into_iter()
        .flatten()
        .collect()
}

/// How the numbers are scaled.
pub fn scaling_words(transforms: &[Transform]) -> &'static str {
    let words = transforms.iter().find_map(|transform| match transform {
        Transform::Number(Number { clip: true, .. }) => {
            Some("scaled by their quartiles and clipped")
        }
        Transform::Number(Number { centre: 0.0, scale: 1.0, .. }) => None,
        Transform::Number(_) => Some("standardized"),
        _ => None,
    });
    let has_numbers = transforms.iter().any(|it| matches!(it, Transform::Number(_)));
    words.unwrap_or(if has_numbers { "used as they are" } else { "no numbers to scale" })
}

fn list(start: &str, entries: &[String]) -> Option<Message> {
    let (shown, others) = entries.split_at(entries.len().min(MOST_LISTED));
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!shown.is_empty()).then(|| note!("{start} {}{more}", shown.join(", ")))
}

fn embedded_values(values: usize, has_rare: bool) -> String {
    counted(values, "value") + if has_rare { ", and the rare ones pooled" } else { "" }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(Number { centre, scale, clip, bins, .. }) => {
                let [centre, scale] =
                    [centre, scale].map(|&x| number(format!("{x:.5e}").parse().unwrap_or(x)));
                let clipped = if *clip { ", clipped smoothly" } else { "" };
                write!(f, "number, centred on {centre}, divided by {scale}{clipped}")?;
                if bins.is_empty() { Ok(()) } else { write!(f, ", and in {} bins", bins.len()) }
            }
            Self::Constant(Constant { value: Some(value), .. }) => {
                write!(f, "number, always {} in training, so its value is unused", number(*value))
            }
            Self::Constant(_) => return f.write_str("empty in training, so it is unused"),
            Self::Date(Date { order, time, cycles, .. }) => {
                f.write_str("date or time")?;
                order.iter().try_for_each(|order| write!(f, " ({})", order.words()))?;
                f.write_str(match time {
                    Some(_) => ", as a number",
                    None => ", always the same in training, so its value is unused",
                })?;
                cycles.iter().try_for_each(|cycle| write!(f, ", {}", cycle.words()))
            }
            Self::OneHot(it) if it.width() == 0 => {
                return f.write_str("text, always the same in training, so it is unused");
            }
            Self::OneHot(it) => write!(f, "text, one-hot, {}", counted(it.values, "value")),
            Self::Embedding(it) => {
                let values = embedded_values(it.values, it.has_rare_values());
                write!(f, "text, embedded in {}, {values}", counted(it.features, "number"))
            }
        }?;
        f.write_str(if self.knows_gaps() { "; gaps are marked" } else { "" })
    }
}
