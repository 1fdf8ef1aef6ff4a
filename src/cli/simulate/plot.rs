//! A stacked plot over time, as SVG.

use maud::{Output, ToHtml, html};

use crate::model::{Timestamp, grouped, seconds};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 200.0;

pub struct Plot<'p> {
    pub title: &'p str,
    pub layers: Vec<(String, &'p [f64])>,
    pub line: Option<&'p [f64]>,
    /// Plots that stand side by side are given the same two.
    pub highest: f64,
    pub points: usize,
    pub start: Timestamp,
    pub seconds_per_point: u64,
}

/// The golden angle keeps neighbours apart, however many there are.
pub fn colour(index: usize) -> String {
    format!("hsl({} 60% 55%)", (210 + 137 * index) % 360)
}

impl Plot<'_> {
    fn path(&self, values: impl Iterator<Item = (usize, f64)>, top: f64) -> String {
        let place = |(index, value): (usize, f64)| {
            format!(
                "{:.1},{:.1} ",
                WIDTH * index as f64 / (self.points.max(2) - 1) as f64,
                HEIGHT * (1.0 - value / top)
            )
        };
        values.map(place).collect()
    }

    fn time_at(&self, part: f64) -> String {
        let span = self.seconds_per_point * self.points.saturating_sub(1) as u64;
        let time = (self.start + seconds(span).mul_f64(part)).to_string();
        if span > 4 * 86_400 { time[..10].into() } else { time[5..16].replace('T', " ") }
    }
}

impl ToHtml for Plot<'_> {
    fn append_html_to(&self, output: &mut Output) {
        let unit = 10_f64.powf((self.highest / 4.0).log10().floor()).max(1.0);
        let tick = (self.highest / 4.0 / unit).ceil() * unit;
        let (top, mut floor) = (4.0 * tick, vec![0.0; self.points]);
        let layers = self.layers.iter().map(|(name, values)| {
            let below = self.path(floor.iter().copied().enumerate().rev(), top);
            floor.iter_mut().zip(*values).for_each(|(sum, value)| *sum += value);
            (name, self.path(floor.iter().copied().enumerate(), top) + &*below)
        });
        output.push(html! {
            h3 { (self.title) }
            svg role="img" aria-label=(self.title) viewBox={ "-50 -10 " (WIDTH + 90.0) " " (HEIGHT + 35.0) } {
                @for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
                    @let y = HEIGHT * (1.0 - part);
                    line x2=(WIDTH) y1=(y) y2=(y) {}
                    text x="-6" y=(y + 4.0) text-anchor="end" { (grouped((top * part) as u64)) }
                    text x=(WIDTH * part) y=(HEIGHT + 18.0) text-anchor="middle" { (self.time_at(part)) }
                }
                @for (index, (name, outline)) in layers.enumerate() {
                    polygon points=(outline) fill=(colour(index)) { title { (name) } }
                }
                @if let Some(line) = self.line {
                    polyline points=(self.path(line.iter().copied().enumerate(), top)) {}
                }
            }
        });
    }
}
