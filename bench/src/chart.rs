//! The chart: a panel of bars for each row that has a target.

use crate::report::{Results, Unit};

const COLUMNS: usize = 2;
const MARGIN: usize = 20;
const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 172;
const BAR_WIDTH: f64 = 185.0;
const LINE_HEIGHT: usize = 20;

/// It has its own background, so that it reads the same on a light and on a dark page.
pub fn draw(all: &[Results]) -> String {
    let panels: Vec<_> = all.iter().filter(|results| !results.row.targets.is_empty()).collect();
    let (mut body, mut y) = (String::new(), 84);
    for band in panels.chunks(COLUMNS) {
        for (column, results) in band.iter().enumerate() {
            let (x, panel) = (MARGIN + column * PANEL_WIDTH, panel(results));
            body += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
        }
        y +=
            (band.iter().map(|results| results.samples.len()).max().unwrap_or(0) + 2) * LINE_HEIGHT;
    }
    let (width, height) = (MARGIN + COLUMNS * PANEL_WIDTH, y - LINE_HEIGHT);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
         <title>Messages a second: diskq beside its peers and the bare system calls</title>\n\
         <rect width='{width}' height='{height}' rx='8' fill='#f6f8fa'/>\n\
         <text x='{MARGIN}' y='30' font-size='16' font-weight='bold'>Messages a second</text>\n\
         <text x='{MARGIN}' y='50' fill='#59636e'>Longer is faster. A bar is the median, and its \
         line spans the rounds. Each panel has its own scale.</text>\n{body}</svg>\n"
    )
}

fn panel(results: &Results) -> String {
    let scale = BAR_WIDTH / results.rates().map(|(_, rate)| rate.max).fold(0.0, f64::max);
    let mut svg = format!("<text font-size='13' font-weight='bold'>{}</text>\n", results.row.title);
    for (index, (contestant, rate)) in results.rates().enumerate() {
        let (name, value) = (contestant.name(), Unit::Rate.show(rate.median));
        let [min, median, max] = [rate.min, rate.median, rate.max].map(|rate| rate * scale);
        let colour = if index == 0 { "#2f81f7" } else { "#afb8c1" };
        let y = (index + 1) * LINE_HEIGHT;
        svg += &format!(
            "<g transform='translate({LABEL_WIDTH} {y})'>\
             <text x='-6' text-anchor='end'>{name}</text>\
             <rect y='-11' width='{median:.1}' height='14' fill='{colour}'/>\
             <path d='M{min:.1} -4H{max:.1}' stroke='#1f2328'/>\
             <text x='{max:.1}' dx='6'>{value}</text></g>\n"
        );
    }
    svg
}
