//! Draws rows of the table as an SVG of bars, on a logarithmic scale.

use crate::report::{Row, rounded};

const WIDTH: f64 = 790.0;
const LINE: f64 = 22.0;
/// Where the bars start, which is at 1.
const LEFT: f64 = 200.0;
const DECADE: f64 = 100.0;
const DECADES: u32 = 5;

/// A heading for each piece of work, and under it the median and spread of each contender.
pub(crate) fn draw(rows: &[Row]) -> String {
    let (mut shapes, mut y) = (String::new(), 0.0);
    for group in rows.chunk_by(|a, b| a.work == b.work) {
        y += 1.5 * LINE;
        shapes += &text(8.0, y, r#"font-weight="bold""#, &group[0].work);
        shapes += &grid(y + 8.0, group.len() as f64 * LINE);
        for row in group {
            y += LINE;
            shapes += &bar(row, y);
        }
    }
    y += LINE;
    for decade in 0..=DECADES {
        let mark = 10u32.pow(decade);
        let style = r##"text-anchor="middle" fill="#666""##;
        shapes += &text(x(mark.into()), y, style, &crate::report::grouped(mark));
    }
    let height = y + LINE / 2.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}</svg>\n"
    )
}

fn bar(row: &Row, y: f64) -> String {
    let [median, least, most] = row.figures.map(x);
    let colour = match row.contender.starts_with("vipd") {
        true => "#1f77b4",
        false => "#aaa",
    };
    let (top, middle, width) = (y - 12.0, y - 5.0, median - LEFT);
    text(LEFT - 8.0, y, r#"text-anchor="end""#, &row.contender)
        + &format!(
            "<rect x=\"{LEFT}\" y=\"{top}\" width=\"{width}\" height=\"14\" fill=\"{colour}\"/>\n\
             <path d=\"M{least} {middle}H{most}\" stroke=\"black\"/>\n"
        )
        + &text(most + 6.0, y, "", &rounded(row.figures[0]))
}

fn grid(top: f64, height: f64) -> String {
    let line = |decade| format!("M{} {top}v{height}", LEFT + f64::from(decade) * DECADE);
    let lines = String::from_iter((0..=DECADES).map(line));
    format!("<path d=\"{lines}\" stroke=\"#ddd\"/>\n")
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" {style}>{words}</text>\n")
}

fn x(figure: f64) -> f64 {
    (LEFT + figure.log10().clamp(0.0, DECADES.into()) * DECADE).round()
}
