//! A score as a few lines of text, however many classes or quantities it has.

use std::fmt;

use super::{Metrics, Score, Source};
use crate::text::{aligned, counted, printable, shortened, six_digits};

/// The most classes whose confusion matrix is shown, and the most quantities.
const MOST_SHOWN: usize = 12;
/// How many mistakes stand in for a larger matrix.
const MISTAKES_SHOWN: usize = 3;

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![self.heading()];
        let body = [self.answer_lines(), self.quantity_lines(), self.confusion_lines()];
        lines.extend(body.iter().flatten().map(|line| format!("  {line}")));
        lines.extend(self.warning().map(|warning| format!("warning: {}", printable(warning))));
        f.write_str(&lines.join("\n"))
    }
}

impl Score {
    fn heading(&self) -> String {
        let noun = match self.source {
            Source::Validation => "validation row",
            Source::OutOfFold => "out-of-fold row",
            Source::Training => "training row",
            Source::Given => "labelled row",
        };
        let weighted = if self.weighted { "weighted " } else { "" };
        let caveat = match self.source {
            Source::Training => ", which the model learnt from, so new rows will score worse",
            // One member is worse than the ensemble, so this score may err either way.
            Source::OutOfFold if self.picked_epoch => {
                ", each by the one network that held it out; they also picked the epochs"
            }
            Source::OutOfFold => ", each by the one network that held it out",
            _ if self.picked_epoch => ", which also picked the epoch, so new rows may score worse",
            _ => "",
        };
        format!("{weighted}score on {}{caveat}:", counted(self.rows, noun))
    }

    fn answer_lines(&self) -> Vec<String> {
        if self.metrics.accuracy.is_none() {
            return Vec::new();
        }
        let row = |name: &str, it: &Metrics, remark: String| {
            let figures = [it.accuracy, it.log_loss, it.auc, it.macro_f1].map(four_decimals);
            [&[name.to_owned()], &figures[..], &[remark]].concat()
        };
        let always = match &self.baseline.class {
            Some(class) => format!("always \"{}\"", shortened(class)),
            None => "always the commonest answer".into(),
        };
        aligned(&[
            ["", "accuracy", "log loss", "AUC", "macro F1"].map(String::from).into(),
            row("model", &self.metrics, String::new()),
            row("baseline", self.baseline(), always),
        ])
    }

    fn quantity_lines(&self) -> Vec<String> {
        let count = self.metrics.r2.len().min(self.names.len());
        if count == 0 {
            return Vec::new();
        }
        let mut rows = vec![["", "RMSE", "MAE", "R2"].map(String::from).into()];
        for (at, name) in self.names.iter().enumerate().take(count.min(MOST_SHOWN)) {
            let amount = |values: &[f64]| values.get(at).map_or("-".into(), |&it| six_digits(it));
            let row = |name: String, it: &Metrics, remark: String| {
                let r2 = four_decimals(it.r2.get(at).copied().flatten());
                vec![name, amount(&it.rmse), amount(&it.mae), r2, remark]
            };
            let of = if count > 1 { format!("{}: ", shortened(name)) } else { String::new() };
            let always = format!("always the mean, {}", amount(&self.baseline.mean));
            rows.push(row(format!("{of}model"), &self.metrics, String::new()));
            rows.push(row(format!("{of}baseline"), self.baseline(), always));
        }
        let mut lines = aligned(&rows);
        if count > MOST_SHOWN {
            lines.push(format!("and {} more", count - MOST_SHOWN));
        }
        lines
    }

    fn confusion_lines(&self) -> Vec<String> {
        let names: Vec<String> = self.names.iter().map(|name| shortened(name)).collect();
        let rows = names.iter().zip(&self.confusion);
        if self.confusion.is_empty() {
            return Vec::new();
        } else if names.len() <= MOST_SHOWN {
            let mut table = vec![[&["true \\ predicted".to_owned()], &names[..]].concat()];
            table.extend(rows.map(|(name, row)| {
                [name.clone()].into_iter().chain(row.iter().map(|&it| weight(it))).collect()
            }));
            return aligned(&table);
        }
        let cells = rows.flat_map(|(actual, row)| {
            names.iter().zip(row).map(move |(answer, &weight)| (actual, answer, weight))
        });
        let mut mistakes: Vec<_> = cells.filter(|it| it.0 != it.1 && it.2 > 0.0).collect();
        mistakes.sort_by(|one, other| other.2.total_cmp(&one.2));
        let shown = mistakes.iter().take(MISTAKES_SHOWN).map(|&(actual, answer, count)| {
            format!("\"{actual}\" taken for \"{answer}\" ({})", weight(count))
        });
        let shown = shown.collect::<Vec<_>>().join(", ");
        Vec::from_iter((!shown.is_empty()).then(|| format!("commonest mistakes: {shown}")))
    }
}

fn four_decimals(value: Option<f64>) -> String {
    match value {
        Some(value) if value.abs() < 1e3 => format!("{value:.4}"),
        Some(value) => six_digits(value),
        None => "-".into(),
    }
}

/// A count of rows is given in full.
fn weight(weight: f64) -> String {
    if weight.fract() == 0.0 && weight < 1e15 { weight.to_string() } else { six_digits(weight) }
}
