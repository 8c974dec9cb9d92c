//! Predictions as CSV.

use std::fmt::Write;

use anyhow::{Result, bail};
use warpmill_data::internal::printable;
use warpmill_data::{OutputKind, Prediction, Predictions, Recipe};

/// Makes the text of each batch, and the header before the first.
pub struct PredictionWriter<'a> {
    recipe: &'a Recipe,
    /// A terminal would obey the escape codes in a name, where a file is to have it unchanged.
    is_for_terminal: bool,
    /// Each class as a field.
    classes: Vec<String>,
    /// The columns of a prediction; 0 until the header is written.
    columns: usize,
    text: String,
}

impl<'a> PredictionWriter<'a> {
    pub fn new(recipe: &'a Recipe, is_for_terminal: bool) -> Self {
        let (classes, text) = Default::default();
        let mut writer = Self { recipe, is_for_terminal, classes, columns: 0, text };
        writer.classes = recipe.classes().iter().map(|name| writer.name_field(name)).collect();
        writer
    }

    pub fn text(&mut self, batch: &Predictions) -> Result<&str> {
        self.text.clear();
        if self.columns == 0 {
            self.add_kept(batch.kept_names());
            self.add_header(batch.kept_names())?;
        }
        for (row, prediction) in batch.iter().enumerate() {
            self.add_kept(batch.kept(row));
            match prediction {
                Some(prediction) => self.add_prediction(prediction),
                // Readers pass over an empty line.
                None if self.columns + batch.kept_names().len() == 1 => self.text += "\"\"",
                None => self.text += &",".repeat(self.columns - 1),
            }
            self.text.push('\n');
        }
        Ok(&self.text)
    }

    fn add_header(&mut self, kept: &[String]) -> Result<()> {
        let (names, first) = (self.recipe.output_names(), "prediction".to_owned());
        let header: Vec<String> = match self.recipe.output_kind() {
            OutputKind::Values if names.len() == 1 => vec![first],
            OutputKind::Values => names.iter().map(|name| format!("{first}_{name}")).collect(),
            _ => [&[first], names].concat(),
        };
        // A table with no header has numbers for names, and no way to change them.
        let clashes = |name: &&String| header.contains(name) && name.parse::<usize>().is_err();
        if let Some(name) = kept.iter().find(clashes) {
            bail!(
                "the output has its own column {name:?}; rename the input's, or leave it out of --keep"
            );
        }
        let fields: Vec<String> = header.iter().map(|name| self.name_field(name)).collect();
        self.text += &(fields.join(",") + "\n");
        self.columns = fields.len();
        Ok(())
    }

    /// These are the user's own cells, and must still match those of the input.
    fn add_kept(&mut self, cells: &[String]) {
        for cell in cells {
            self.text += &self.field(cell);
            self.text.push(',');
        }
    }

    fn add_prediction(&mut self, prediction: Prediction) {
        let values = prediction.values();
        if let Some(class) = prediction.class_index() {
            self.text += &self.classes[class];
            self.text.push(',');
        } else if self.recipe.output_kind() == OutputKind::Flags {
            let held = self.recipe.output_names().iter().zip(values).filter(|(_, p)| **p > 0.5);
            let held: Vec<&str> = held.map(|(name, _)| name.as_str()).collect();
            self.text += &self.name_field(&held.join("|"));
            self.text.push(',');
        }
        for (index, &value) in values.iter().enumerate() {
            let end = if index + 1 == values.len() { "" } else { "," };
            let _infallible = match value as f32 {
                large if large.is_infinite() => write!(self.text, "{value:e}{end}"),
                _ if self.recipe.has_large_offset(index) => write!(self.text, "{value}{end}"),
                small if small != 0.0 && small.abs() < 1e-4 => write!(self.text, "{small:e}{end}"),
                plain => write!(self.text, "{plain}{end}"),
            };
        }
    }

    fn name_field(&self, name: &str) -> String {
        self.field(&guarded(name))
    }

    fn field(&self, text: &str) -> String {
        quoted(&if self.is_for_terminal { printable(text) } else { text.into() })
    }
}

/// An apostrophe keeps a spreadsheet from running `text` as a formula.
fn guarded(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        && !matches!(text, "+" | "-")
        && !text.parse::<f64>().is_ok_and(f64::is_finite);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

fn quoted(text: &str) -> String {
    // Where the delimiter is a semicolon, one outside quotes would start a cell too.
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use warpmill_data::{Input, ReadOptions, TrainingData, TrainingOptions};

    use super::{PredictionWriter, guarded, quoted};

    #[test]
    fn only_a_terminal_is_spared_escape_codes() {
        let table = Input::from_reader("table", &b"a,label\n1,\x1b[2Jx\n2,y\n"[..]).unwrap();
        let data = TrainingData::load(table, &ReadOptions::default(), TrainingOptions::default());
        let recipe = data.unwrap().recipe;
        assert_eq!(PredictionWriter::new(&recipe, true).classes, ["\\u{1b}[2Jx", "y"]);
        assert_eq!(PredictionWriter::new(&recipe, false).classes, ["\x1b[2Jx", "y"]);
    }

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let names = ["=1+1", "@SUM(A1)", "+x", "-1", "-inf", "a;=b", "=\"a\",1", "cat", "-"];
        let wanted = [
            "'=1+1",
            "'@SUM(A1)",
            "'+x",
            "-1",
            "'-inf",
            "\"a;=b\"",
            "\"'=\"\"a\"\",1\"",
            "cat",
            "-",
        ];
        assert_eq!(names.map(|name| quoted(&guarded(name))), wanted);
    }
}
