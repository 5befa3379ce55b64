//! What one row has found.

use std::fmt;

use crate::chart::{self, Bars, Timeline};
use crate::estimate::Estimate;
use crate::goals::{Goal, Headline};
use crate::table::Table;

#[derive(Default)]
pub struct Report {
    /// Lines for the table of goals, and for the README's table.
    pub goals: Vec<Vec<String>>,
    pub headlines: Vec<Vec<String>>,
    tables: Vec<Table>,
    /// A row has bars, timelines or neither.
    pub bars: Option<Bars>,
    pub timelines: Vec<Timeline>,
}

impl Report {
    /// Adds `table`, unless `--only` has left it empty.
    pub fn add(&mut self, table: Table) {
        if !table.lines.is_empty() {
            self.tables.push(table);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn goal(&mut self, goal: &Goal, measured: impl Into<Estimate>) {
        self.goals.push(goal.line(Some(&measured.into())));
    }

    pub fn headline(&mut self, headline: &Headline, text: String) {
        self.headlines.push(vec![headline.0.into(), text]);
    }

    /// The row's picture, in SVG.
    pub fn chart(&self) -> Result<Option<String>, fmt::Error> {
        match &self.bars {
            Some(bars) => chart::draw_bars(bars).map(Some),
            None if self.timelines.is_empty() => Ok(None),
            None => chart::draw_timelines(&self.timelines).map(Some),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables.iter().try_for_each(|table| table.fmt(f))
    }
}
