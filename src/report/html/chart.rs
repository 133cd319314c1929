//! A line chart as inline SVG. Names stay in the HTML around it, and colours are the page's.

use plotters::prelude::*;

use super::inline;

const SIZE: (u32, u32) = (400, 250);
const COLORS: usize = 5;
/// Stands for the colour of a regression.
const ALARM: u8 = 9;

#[derive(Default)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// What the heights are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Milliseconds,
    /// As fractions.
    Changes,
}

pub struct Chart {
    pub title: String,
    pub x_title: &'static str,
    /// The label of a whole number, or none.
    pub x_label: Box<dyn Fn(f64) -> String>,
    pub scale: Scale,
    /// The first has the baseline's colour.
    pub series: Vec<Series>,
    /// Points that stand out, with no line.
    pub marks: Option<Series>,
    /// Upright lines, each with its place and its two ends.
    pub intervals: Vec<(f64, f64, f64)>,
}

impl Chart {
    pub fn new(title: String, x_title: &'static str, series: Vec<Series>) -> Self {
        let x_label = Box::new(|x: f64| x.to_string());
        Self { title, x_title, x_label, scale: Scale::Milliseconds, series, marks: None, intervals: Vec::new() }
    }

    /// Empty if there is nothing to draw.
    pub fn render(mut self) -> String {
        // A saved report may hold any number.
        let lowest = if self.scale == Scale::Changes { -1.0 } else { 0.0 };
        let is_drawable = |&(x, y): &(f64, f64)| (0.0..1e12).contains(&x) && (lowest..1e12).contains(&y);
        self.intervals.retain(|&(x, low, high)| is_drawable(&(x, low)) && is_drawable(&(x, high)));
        self.series.iter_mut().chain(&mut self.marks).for_each(|series| series.points.retain(is_drawable));
        let mut svg = String::new();
        if self.series.iter().all(|series| series.points.is_empty()) || self.draw(&mut svg).is_err() {
            return String::new();
        }
        let mut legend = String::new();
        let colored = self
            .series
            .iter()
            .enumerate()
            .map(|(index, series)| (color(index), format!("series-{}", index % COLORS), series));
        for (RGBColor(_, _, blue), name, series) in
            colored.chain(self.marks.iter().map(|marks| (RGBColor(0, 0, ALARM), "regression".into(), marks)))
        {
            svg = svg.replace(&format!("\"#0000{blue:02X}\""), &format!("\"var(--{name})\""));
            if !series.points.is_empty() {
                legend += &format!("<span><i style=\"color:var(--{name})\">●</i>{}</span> ", inline(&series.name));
            }
        }
        let svg = svg.replace("\"#000000\"", "\"currentColor\"").replacen("<svg ", "<svg role=\"img\" ", 1);
        format!("<figure><figcaption><b>{}</b>{legend}</figcaption>\n{svg}</figure>\n", inline(&self.title))
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let points = || self.series.iter().chain(&self.marks).flat_map(|series| &series.points);
        let left = points().map(|&(x, _)| x).fold(f64::MAX, f64::min).floor();
        let right = points().map(|&(x, _)| x).fold(left + 1.0, f64::max).ceil();
        let ends = || self.intervals.iter().flat_map(|&(_, low, high)| [low, high]);
        let heights = || points().map(|&(_, y)| y).chain(ends());
        let (bottom, top) = (heights().fold(0.0, f64::min), heights().fold(1e-3, f64::max));
        let margin = (right - left) * 0.04;
        let unit = match self.scale {
            Scale::Changes => ("change in %", 0.01),
            Scale::Milliseconds if top >= 10_000.0 => ("s", 1e3),
            Scale::Milliseconds => ("ms", 1.0),
        };
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(left - margin..right + margin, bottom * 1.08 / unit.1..top * 1.08 / unit.1)?;
        let rounded = |number: f64| (number * 1e6).round() / 1e6 + 0.0;
        chart
            .configure_mesh()
            .x_labels(((right - left) as usize + 1).min(7))
            .y_labels(6)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.12))
            .axis_style(BLACK.mix(0.5))
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|&x| if rounded(x).fract() == 0.0 { (self.x_label)(rounded(x)) } else { String::new() })
            .y_label_formatter(&|&y| rounded(y).to_string())
            .x_desc(self.x_title)
            .y_desc(unit.0)
            .draw()?;
        let scaled = |series: &Series| series.points.iter().map(|&(x, y)| (x, y / unit.1)).collect::<Vec<_>>();
        let upright = |&(x, low, high): &(f64, f64, f64)| {
            PathElement::new([(x, low / unit.1), (x, high / unit.1)], BLACK.mix(0.45).stroke_width(2))
        };
        chart.draw_series(self.intervals.iter().map(upright))?;
        for (index, series) in self.series.iter().enumerate() {
            let size = if series.points.len() > 40 { 0 } else { 3 };
            chart
                .draw_series(LineSeries::new(scaled(series), color(index).filled().stroke_width(2)).point_size(size))?;
        }
        let marks = self.marks.iter().flat_map(scaled);
        chart.draw_series(marks.map(|point| Cross::new(point, 4, RGBColor(0, 0, ALARM).stroke_width(2))))?;
        Ok(area.present()?)
    }
}

/// A stand-in that is replaced with one of the page's colours.
fn color(series: usize) -> RGBColor {
    RGBColor(0, 0, 1 + (series % COLORS) as u8)
}
