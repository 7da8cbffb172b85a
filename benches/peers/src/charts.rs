//! Draws a figure of the commit rows against their number of threads.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use crate::harness::{Outcome, Turn};
use crate::logs::NAMES;

/// So many are hard to tell apart, so each line also ends in its name.
const COLOURS: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(110, 110, 110),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(136, 34, 85),
];

const PLOT_WIDTH: i32 = 690;
const NAME_HEIGHT: i32 = 18;

#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Linear,
    Logarithmic,
}

/// Redraws the charts in `docs/`.
pub fn draw_all(rows: &[(usize, Outcome)]) -> Result<(), Box<dyn Error>> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let title = "Durable commits of 128 bytes (higher is better)";
    let labels = (title, "thousand commits a second", Scale::Linear);
    draw(&docs.join("commits.svg"), labels, rows, |turn| turn.per_second / 1e3)?;
    let title = "99th percentile of a commit's latency (lower is better)";
    let labels = (title, "milliseconds", Scale::Logarithmic);
    draw(&docs.join("latency.svg"), labels, rows, |turn| turn.latency[1] / 1e3)
}

fn draw(
    path: &Path,
    (title, unit, scale): (&str, &str, Scale),
    rows: &[(usize, Outcome)],
    figure: impl Fn(&Turn) -> f64,
) -> Result<(), Box<dyn Error>> {
    let is_linear = scale == Scale::Linear;
    let figure = |turn: &Turn| if is_linear { figure(turn) } else { figure(turn).log10() };
    let line = |log: usize| -> Vec<(f64, f64)> {
        let point = |(threads, outcome): &(usize, Outcome)| {
            ((*threads as f64).log(4.0), outcome.median(log, figure))
        };
        rows.iter().map(point).collect()
    };
    let top = (0..NAMES.len()).flat_map(line).map(|(_, value)| value).fold(0.0, f64::max);
    let area = SVGBackend::new(path, (860, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let (plot, _) = area.split_horizontally(PLOT_WIDTH);
    let mut chart = ChartBuilder::on(&plot)
        .caption(title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(-0.1..4.1, if is_linear { 0.0 } else { -1.0 }..top * 1.08)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 16))
        .x_labels(5)
        .x_label_formatter(&|power| format!("{:.0}", 4f64.powf(*power)))
        .y_labels(if is_linear { 10 } else { 4 })
        .y_label_formatter(&|&value| {
            (if is_linear { value } else { 10f64.powf(value) }).to_string()
        })
        .x_desc("threads")
        .y_desc(unit)
        .draw()?;
    let mut ends = Vec::new();
    for (log, (name, colour)) in NAMES.iter().zip(COLOURS).enumerate().rev() {
        let style = colour.filled().stroke_width(if log == 0 { 4 } else { 2 });
        chart.draw_series(LineSeries::new(line(log), style).point_size(3))?;
        ends.extend(line(log).last().map(|end| (chart.backend_coord(end), *name, colour)));
    }
    // From the bottom up, each name as near to its line's end as the one below allows.
    ends.sort_by_key(|&((_, y), ..)| -y);
    let mut y = i32::MAX;
    for (place, &(end, name, colour)) in ends.iter().enumerate() {
        let room_above = NAME_HEIGHT * (ends.len() - place) as i32;
        y = end.1.max(room_above).min(y - NAME_HEIGHT);
        area.draw(&PathElement::new([end, (PLOT_WIDTH + 6, y)], colour.mix(0.5)))?;
        area.draw(&Circle::new((PLOT_WIDTH + 12, y), 5, colour.filled()))?;
        area.draw(&Text::new(name, (PLOT_WIDTH + 24, y - 6), ("sans-serif", 16)))?;
    }
    Ok(area.present()?)
}
