//! The headline results as horizontal bars, in SVG.

use std::fmt::{self, Write};

use crate::report::number;

/// Bars that share a scale. Those whose labels start with "Stillpoint" are highlighted.
pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, f64)>,
}

const WIDTH: usize = 760;
const LINE: usize = 24;
const BARS_START: f64 = 250.0;
const LONGEST_BAR: f64 = 440.0;

pub fn draw(panels: &[Panel]) -> Result<String, fmt::Error> {
    let height = LINE * panels.iter().map(|panel| panel.bars.len() + 2).sum::<usize>();
    let mut svg = String::new();
    let font = r##"font-family="sans-serif" font-size="14" fill="#1f2328""##;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {font}>"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let mut y = LINE;
    for panel in panels {
        writeln!(svg, r#"<text x="12" y="{y}" font-weight="bold">{}</text>"#, panel.title)?;
        let largest = panel.bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for &(label, value) in &panel.bars {
            y += LINE;
            let (top, length) = (y - 14, LONGEST_BAR * value / largest);
            let colour = if label.starts_with("Stillpoint") { "#0969da" } else { "#afb8c1" };
            writeln!(
                svg,
                r#"<text x="{}" y="{y}" text-anchor="end">{label}</text>"#,
                BARS_START - 8.0
            )?;
            writeln!(
                svg,
                r#"<rect x="{BARS_START}" y="{top}" width="{length:.1}" height="18" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{:.1}" y="{y}">{}</text>"#,
                BARS_START + length + 6.0,
                number(value)
            )?;
        }
        y += 2 * LINE;
    }
    Ok(svg + "</svg>\n")
}
