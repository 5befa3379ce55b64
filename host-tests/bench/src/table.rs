//! Tables in Markdown.

use std::fmt;

use anyhow::{Context, Result};

/// The places that give three significant digits, or all before the point.
pub fn decimals(value: f64) -> usize {
    [100.0, 10.0, 0.1].iter().take_while(|&&bound| value.abs() < bound).count()
}

pub fn number(value: f64) -> String {
    let is_count = value.fract() == 0.0;
    format!("{value:.0$}", if is_count { 0 } else { decimals(value) })
}

/// Columns of figures are set to the right.
pub struct Table {
    caption: String,
    heading: Vec<String>,
    pub lines: Vec<Vec<String>>,
}

impl Table {
    pub fn new(caption: &str, heading: &[impl AsRef<str>]) -> Table {
        let heading = heading.iter().map(|cell| cell.as_ref().into()).collect();
        Table { caption: caption.into(), heading, lines: Vec::new() }
    }

    /// The table among the lines of `text`, if there is one.
    pub fn parse(text: &str) -> Option<Table> {
        let cells = |line: &str| line.split('|').map(|cell| cell.trim().to_string()).collect();
        let lines =
            text.lines().filter_map(|line| line.trim().strip_prefix('|')?.strip_suffix('|'));
        let mut lines = lines.map(cells);
        let (heading, _rule) = (lines.next()?, lines.next()?);
        Some(Table { caption: String::new(), heading, lines: lines.collect() })
    }

    pub fn add(&mut self, label: &str, values: impl IntoIterator<Item = f64>) {
        self.add_cells(label, values.into_iter().map(number));
    }

    pub fn add_cells(&mut self, label: &str, cells: impl IntoIterator<Item = String>) {
        self.lines.push([label.into()].into_iter().chain(cells).collect());
    }

    fn line(&self, label: &str) -> Option<&Vec<String>> {
        self.lines.iter().find(|line| line[0] == label)
    }

    /// The figure in the line and the column with these names.
    pub fn figure(&self, label: &str, column: &str) -> Result<f64> {
        let index = self.heading.iter().position(|name| name == column);
        let cell = self.line(label).zip(index).and_then(|(line, index)| line.get(index));
        let figure = cell.and_then(|cell| cell.parse().ok());
        figure.with_context(|| format!("no figure for `{label}` under `{column}` in:\n{self}"))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.caption.is_empty() {
            writeln!(f, "{}:\n", self.caption)?;
        }
        let columns = (0..self.heading.len()).map(|column| {
            let cells = || self.lines.iter().filter_map(move |line| line.get(column));
            let widths = cells().chain([&self.heading[column]]).map(|cell| cell.chars().count());
            let is_part =
                |word: &str| word.parse::<f64>().is_ok() || ["±", "?", "to"].contains(&word);
            let is_figure = |cell: &String| cell.split(' ').all(is_part);
            let has_figures = column > 0 && cells().any(is_figure);
            (widths.fold(3, usize::max), has_figures)
        });
        let columns: Vec<_> = columns.collect();
        let rule = |&(width, has_figures): &(usize, bool)| {
            "-".repeat(width - 1) + if has_figures { ":" } else { "-" }
        };
        let rule: Vec<_> = columns.iter().map(rule).collect();
        for line in [&self.heading, &rule].into_iter().chain(&self.lines) {
            for (column, &(width, has_figures)) in columns.iter().enumerate() {
                let cell = line.get(column).map_or("", String::as_str);
                match has_figures {
                    true => write!(f, "| {cell:>width$} ")?,
                    false => write!(f, "| {cell:<width$} ")?,
                }
            }
            writeln!(f, "|")?;
        }
        writeln!(f)
    }
}
