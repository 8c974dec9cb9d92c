//! Whether one column of labels holds classes, and which.

use foldhash::HashSet;

use crate::counts::sign_of_quantity;
use crate::frame::Places;
use crate::labels::{LabelKind, Labels};
use crate::names::meaning;
use crate::text::shortened;
use crate::{Message, Result, Setting, TrainingOptions};

/// Whole numbers with more different values than this are classes only if they count from 0 or 1.
const FEW_CLASSES: usize = 20;
/// IDX labels below this may leave gaps, as a few rows of digits do.
const DIGITS: usize = 10;

/// The names of the classes, sorted, or `None` if the labels are quantities.
pub fn classes_of(
    labels: &Labels,
    places: &Places,
    name: &str,
    options: &TrainingOptions,
    notes: &mut Vec<Message>,
) -> Result<Option<Vec<String>>> {
    if labels.kind == LabelKind::Classes {
        return Ok(Some(labels.names.clone()));
    }
    let (task, rows) = (options.implied_task(), labels.values.len());
    let mut keys = HashSet::default();
    for row in 0..rows {
        if keys.insert(labels.key(row)) && task.is_none() && labels.values[row].fract() != 0.0 {
            return Ok(None);
        }
    }
    let mut values: Vec<f64> = keys.iter().map(|&(bits, _)| f64::from_bits(bits)).collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    if labels.kind == LabelKind::Text {
        let mut names: Vec<String> = keys.iter().map(|&key| labels.spell(key)).collect();
        names.sort();
        return Ok(Some(names));
    }

    let (first, last) = (values[0], values[values.len() - 1]);
    let model_classes = options.model_outputs.filter(|&outputs| outputs > 1);
    let declared = options.classes.or(model_classes.filter(|&outputs| outputs != keys.len()));
    if let Some(count) = declared {
        return Ok(Some(numbered(count)));
    }
    if labels.kind == LabelKind::Indices {
        let count = last as usize + 1;
        let mut last_rows = (0..rows).filter(|&row| labels.values[row] == last);
        let row = last_rows.next().unwrap_or(0);
        let leaves_gap = values.len() + usize::from(first > 0.0) < count;
        let is_outlier = count > DIGITS && (leaves_gap || last_rows.next().is_none());
        ensure!(
            !is_outlier || options.model_outputs.is_some(),
            problem!(Labels, "the label {last} is out of range of the others")
                .at(places.of(row))
                .advise("if it is right, give the number of classes in {}", &[Setting::Classes])
        );
        return Ok(Some(numbered(count.max(2))));
    }
    if task.is_none() {
        let count_up = (first == 0.0 || first == 1.0) && last - first + 1.0 == values.len() as f64;
        let (are_few, recur) = (values.len() <= FEW_CLASSES, values.len() * 2 <= rows);
        let are_classes = if count_up { are_few || recur } else { are_few && recur };
        if !are_classes || options.model_outputs == Some(1) && values.len() > 2 {
            return Ok(None);
        }
        if values.len() > 2 && options.model_outputs.is_none() {
            // `007` is a code.
            let may_be_count =
                options.auto && keys.iter().all(|&key| !is_padded(&labels.spell(key)));
            if let Some(sign) =
                may_be_count.then(|| sign_of_quantity(&labels.values, name)).flatten()
            {
                let note =
                    note!("the labels are whole numbers, and were taken for a quantity: {sign}");
                notes.push(note.advise("for classes, use {}", &[Setting::Classify]));
                return Ok(None);
            }
            let note = note!("the labels are whole numbers, and were taken for classes");
            notes.push(note.advise("for a count or a quantity, use {}", &[Setting::Regress]));
        }
    }
    let mut named: Vec<_> = keys.iter().map(|&key| (key.0, labels.spell(key))).collect();
    named.sort_by(|(one, one_name), (other, other_name)| {
        f64::from_bits(*one).total_cmp(&f64::from_bits(*other)).then(one_name.cmp(other_name))
    });
    let names: Vec<String> = named.into_iter().map(|(_, name)| name).collect();
    if let Some(pair) = names.windows(2).find(|pair| meaning(&pair[0]) == meaning(&pair[1])) {
        let (one, other) = (shortened(&pair[0]), shortened(&pair[1]));
        notes.push(warning!("the labels \"{one}\" and \"{other}\" are taken to be two classes"));
    }
    Ok(Some(names))
}

fn is_padded(number: &str) -> bool {
    matches!(number.as_bytes(), [b'0', b'0'..=b'9', ..])
}

pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
