//! Rows in aligned columns.

use std::fmt::Write;

use textwrap::core::display_width;

use super::style::DIM;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

pub fn draw<const N: usize>(out: &mut String, columns: [(&str, Align); N], rows: &[[String; N]]) {
    let header =
        columns.map(|(title, _)| if title.is_empty() { String::new() } else { format!("{DIM}{title}{DIM:#}") });
    let all = || std::iter::once(&header).chain(rows);
    let widths: [usize; N] = std::array::from_fn(|at| all().map(|row| display_width(&row[at])).max().unwrap_or(0));
    for row in all() {
        let mut line = String::new();
        for ((cell, width), (_, align)) in row.iter().zip(widths).zip(columns) {
            let padding = " ".repeat(width - display_width(cell));
            let _ = if align == Align::Left {
                write!(line, "  {cell}{padding}")
            } else {
                write!(line, "  {padding}{cell}")
            };
        }
        let _ = writeln!(out, "{}", line.trim_end());
    }
}
