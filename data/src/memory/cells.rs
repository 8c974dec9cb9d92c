//! Single cells, as the table reader takes them.

use std::io::Write;

use super::{Column, Features, Numbers, Rows};
use crate::message::{ColumnName, Place};
use crate::{Error, Result};

impl Numbers<'_> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::U8(values) => values.len(),
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
        }
    }

    pub(super) fn at(self, index: usize) -> f64 {
        match self {
            Self::U8(values) => values[index].into(),
            Self::F32(values) => values[index].into(),
            Self::F64(values) => values[index],
        }
    }
}

impl Column<'_> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Integers(codes) | Self::Texts { codes, .. } | Self::Categories { codes, .. } => {
                codes.len()
            }
        }
    }
}

impl Rows<'_> {
    /// Appends a cell's text, which is empty for a missing value. A number reads back exactly.
    pub(crate) fn write_cell(&self, row: usize, column: usize, text: &mut Vec<u8>) -> Result<()> {
        let number = match self.features {
            Features::Matrix(numbers) => numbers.at(row * self.width + column),
            Features::Columns(columns) => match columns[column] {
                Column::Numbers(values) => values[row],
                Column::Integers(values) => return Ok(write!(text, "{}", values[row])?),
                Column::Texts { codes, values } | Column::Categories { codes, values } => {
                    let value = usize::try_from(codes[row]).ok().and_then(|code| values.get(code));
                    text.extend(value.map_or(&[][..], String::as_bytes));
                    return Ok(());
                }
            },
        };
        match number.abs() {
            f64::INFINITY => return Err(self.too_large(number, row, column)),
            size if size.is_nan() => {}
            0.0 | 1e-20..1e20 => write!(text, "{number}")?,
            _ => write!(text, "{number:e}")?,
        }
        Ok(())
    }

    /// The columns that are text whatever they look like, as an option names them.
    pub(super) fn categorical(&self) -> impl Iterator<Item = String> {
        let columns = if let Features::Columns(columns) = self.features { columns } else { &[] };
        let is_declared = |at: &usize| matches!(columns[*at], Column::Categories { .. });
        (0..columns.len()).filter(is_declared).map(|at| {
            match self.names.and_then(|it| it.get(at)) {
                Some(name) => crate::table::text(name.as_bytes()).into_owned(),
                None => at.to_string(),
            }
        })
    }

    /// Refuses a code that has no text, which would otherwise pass for a missing value.
    pub(super) fn check_codes(&self) -> Result<()> {
        let Features::Columns(columns) = self.features else { return Ok(()) };
        for (at, column) in columns.iter().enumerate() {
            if let Column::Texts { codes, values } | Column::Categories { codes, values } = column
                && let Some(row) = codes.iter().position(|&code| code >= values.len() as i64)
            {
                let problem = problem!(Value, "the code {} has no text", codes[row]);
                bail!(problem.at(Place::Row(row as u64)).in_column(self.column_name(at)));
            }
        }
        Ok(())
    }

    pub(super) fn column_name(&self, column: usize) -> ColumnName {
        self.names.map_or(ColumnName::Index(column), |it| ColumnName::Named(it[column].clone()))
    }

    /// An infinity is a fault in the caller's arithmetic, and is never filled in like a gap.
    pub(super) fn too_large(&self, number: f64, row: usize, column: usize) -> Error {
        let problem = match number.is_infinite() {
            true => problem!(Value, "the value is infinity, or too large for an f32"),
            false => problem!(Value, "{number:e} is too large for an f32"),
        };
        problem.at(Place::Row(row as u64)).in_column(self.column_name(column)).into()
    }
}
