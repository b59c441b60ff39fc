//! Draws the headline figures as bars, in SVG.

use std::fmt::Write;

const WIDTH: usize = 720;
const BAR_LEFT: usize = 170;
const LONGEST_BAR: f64 = 470.0;
const ROW: usize = 24;

/// Bars on one scale.
pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, f64)>,
}

pub fn draw(panels: &[Panel]) -> String {
    let (mut body, mut y) = (String::new(), 4);
    for panel in panels {
        y += ROW;
        _ = writeln!(body, r#"<text x="16" y="{y}" font-weight="bold">{}</text>"#, panel.title);
        let longest = panel.bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
        for (name, value) in &panel.bars {
            y += ROW;
            let (length, top) = ((value / longest * LONGEST_BAR).max(1.0), y - 14);
            let colour = if name.starts_with("tao") { "#0b7285" } else { "#adb5bd" };
            let label = if *value < 1000.0 {
                format!("{value:.1}")
            } else {
                format!("{:.1} k", value / 1000.0)
            };
            _ = writeln!(
                body,
                r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#,
                BAR_LEFT - 8
            );
            _ = writeln!(
                body,
                r#"<rect x="{BAR_LEFT}" y="{top}" width="{length:.0}" height="18" fill="{colour}"/>"#
            );
            _ = writeln!(
                body,
                r#"<text x="{:.0}" y="{y}">{label}</text>"#,
                BAR_LEFT as f64 + length + 8.0
            );
        }
        y += ROW / 2;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{}\" font-family=\"sans-serif\" \
         font-size=\"14\" fill=\"#212529\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n",
        y + 4
    )
}
