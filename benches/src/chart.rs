//! The README's chart: tick latency beside the peers, with and without a quota.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::experiment::{Row, Side};
use crate::report::format_amount;

/// Each row's label, and its title in the chart.
const PANELS: [(&str, &str); 2] = [
    ("10 ms tasks: tick p95", "A 6 ms tick beside a CPU backlog, p95"),
    ("quota of 1 CPU, 10 ms tasks: tick p95", "The same under a quota of 1 CPU"),
];
const HIGHLIGHT: RGBColor = RGBColor(0, 114, 178);
const GREY: RGBColor = RGBColor(170, 170, 170);

pub fn draw_chart(rows: &[&Row], path: &Path) -> Result<()> {
    let canvas = SVGBackend::new(path, (960, 230)).into_drawing_area();
    canvas.fill(&WHITE)?;
    for (area, (label, title)) in canvas.split_evenly((1, 2)).iter().zip(PANELS) {
        let row = rows.iter().find(|row| row.metric.label == label).context(label)?;
        let mut bars: Vec<_> = row.figures.iter().collect();
        bars.sort_by(|a, b| b.2.total_cmp(&a.2));
        let longest = bars[0].2;
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 19))
            .margin(10)
            .build_cartesian_2d(-0.75 * longest..1.45 * longest, 0.0..bars.len() as f64)?;
        for (position, &&(side, ref name, figure)) in bars.iter().enumerate() {
            let middle = position as f64 + 0.5;
            let colour = if side == Side::Tickpool { HIGHLIGHT } else { GREY };
            chart.draw_series([Rectangle::new(
                [(0.0, middle - 0.35), (figure, middle + 0.35)],
                colour.filled(),
            )])?;
            let make_label = |text: String, x: f64, alignment| {
                Text::new(
                    text,
                    (x, middle),
                    TextStyle::from(("sans-serif", 15)).pos(Pos::new(alignment, VPos::Center)),
                )
            };
            let gap = 0.04 * longest;
            chart.draw_series([
                make_label(
                    name.split_once(", ")
                        .map_or(name.clone(), |(pool, count)| format!("{pool} ({count})")),
                    -gap,
                    HPos::Right,
                ),
                make_label(format_amount(figure, row.metric.unit), figure + gap, HPos::Left),
            ])?;
        }
    }
    Ok(canvas.present()?)
}
