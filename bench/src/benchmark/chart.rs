//! Renders the headline ratios as an SVG that is legible on light and dark backgrounds.

use super::table::format_rounded;

const WIDTH: f64 = 720.0;
const LABEL_WIDTH: f64 = 200.0;
const BAR_AREA_WIDTH: f64 = 450.0;
const TOP_MARGIN: usize = 44;
const ROW_HEIGHT: usize = 24;

/// Each bar runs from 1× to its ratio, on a logarithmic scale.
pub fn render_svg(mut bars: Vec<(&str, f64)>, other: &str) -> String {
    bars.sort_by(|one, next| next.1.total_cmp(&one.1));
    let powers = || bars.iter().map(|(_, ratio)| ratio.log10());
    let (min_power, max_power) = (powers().fold(0.0, f64::min).floor(), powers().fold(1.0, f64::max).ceil());
    let x = |power: f64| (LABEL_WIDTH + BAR_AREA_WIDTH * (power - min_power) / (max_power - min_power)).round();
    let bottom = TOP_MARGIN + ROW_HEIGHT * bars.len();
    let other = other.replace('&', "&amp;").replace('<', "&lt;");
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {0}" width="{WIDTH}" height="{0}" font-family="sans-serif" font-size="13" fill="#767f8a">"##,
            bottom + 26
        ),
        format!(r#"<text x="{LABEL_WIDTH}" y="22" font-weight="bold">Times faster, or smaller, than {other}</text>"#),
    ];
    for power in min_power as i32..=max_power as i32 {
        let (x, label) = (x(power.into()), 10_f64.powi(power));
        parts.push(format!(r##"<path d="M{x} {}V{bottom}" stroke="#767f8a" opacity=".35"/>"##, TOP_MARGIN - 6));
        parts.push(format!(r#"<text x="{x}" y="{}" text-anchor="middle">{label}×</text>"#, bottom + 16));
    }
    for (y, (label, ratio)) in (TOP_MARGIN..).step_by(ROW_HEIGHT).zip(&bars) {
        let (left, right, baseline) = (x(ratio.log10().min(0.0)), x(ratio.log10().max(0.0)), y + 13);
        let color = if *ratio < 1.0 { "#d1743a" } else { "#5a9e3f" };
        parts.push(format!(r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>"#, LABEL_WIDTH - 10.0));
        parts.push(format!(r#"<rect x="{left}" y="{y}" width="{}" height="17" fill="{color}"/>"#, right - left));
        parts.push(format!(r#"<text x="{}" y="{baseline}">{}×</text>"#, right + 6.0, format_rounded(*ratio)));
    }
    parts.join("\n") + "\n</svg>\n"
}
