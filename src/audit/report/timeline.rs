//! Events over time, as a row of stacked bars.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::html::Number;
use super::totals::Totals;

const FEWEST_BARS: i64 = 12;
const MOST_BARS: i64 = 72;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

#[rustfmt::skip]
const STEPS: [(i64, &str); 12] = [
    (1, "second"), (5, "5 seconds"), (15, "15 seconds"), (60, "minute"), (300, "5 minutes"),
    (900, "15 minutes"), (HOUR, "hour"), (3 * HOUR, "3 hours"), (12 * HOUR, "12 hours"),
    (DAY, "day"), (2 * DAY, "2 days"), (7 * DAY, "week"),
];

pub fn write(out: &mut String, moments: &BTreeMap<i64, Totals>) -> fmt::Result {
    let (Some(&first), Some(&last)) = (moments.keys().next(), moments.keys().next_back()) else {
        return out.write_str("<p class=none>No events.</p>");
    };
    let least = (last - first) / MOST_BARS + 1;
    let (step, unit) = match STEPS.iter().find(|(step, _)| *step >= least) {
        Some(&(step, unit)) => (step, unit.to_owned()),
        None => ((least / DAY + 1) * DAY, format!("{} days", least / DAY + 1)),
    };
    let start = first - first.rem_euclid(step);
    let mut bars = vec![Totals::default(); FEWEST_BARS.max((last - start) / step + 1) as usize];
    for (second, totals) in moments {
        let bar = &mut bars[((second - start) / step) as usize];
        bar.refused = bar.refused.saturating_add(totals.refused);
        bar.others = bar.others.saturating_add(totals.others);
    }
    let peak = bars.iter().map(Totals::all).max().unwrap_or(0).max(1);
    // One event beside a flood must still be seen.
    let height = |count: u64| match count {
        0 => 0.0,
        _ => (97.0 * count as f64 / peak as f64).max(1.5),
    };
    write!(
        out,
        "<p class=legend><i class=refused></i>Refused <i class=other></i>Other \
         <span>Events per {unit}, at most {}</span></p>\
         <svg viewBox='0 0 {} 100' preserveAspectRatio=none role=img aria-label='Events over time'>",
        Number(peak),
        bars.len() * 10,
    )?;
    for (index, bar) in (0..).zip(&bars).filter(|(_, bar)| bar.all() > 0) {
        let (x, low, high) = (index * 10 + 1, height(bar.refused), height(bar.others));
        write!(
            out,
            "<g><title>{}: {} refused, {} other</title>\
             <rect class=refused x={x} width=8 y={:.1} height={low:.1} />\
             <rect class=other x={x} width=8 y={:.1} height={high:.1} /></g>",
            time(start + index * step),
            Number(bar.refused),
            Number(bar.others),
            100.0 - low,
            100.0 - low - high,
        )?;
    }
    let (from, to) = (time(start), time(start + bars.len() as i64 * step));
    write!(
        out,
        "</svg><p class=axis><span>{from}</span><span>{to}</span></p>"
    )
}

pub fn time(second: i64) -> String {
    let time = jiff::Timestamp::from_second(second);
    time.map_or(String::new(), |time| time.strftime("%F %T").to_string())
}
