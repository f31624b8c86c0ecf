//! Tells a waiting user what takes so long.
//!
//! Long work begins a [`Task`] and counts its steps with [`advance`]. Nothing shows until a thread
//! has been given a way to draw, and has been at work for a second.

use std::cell::RefCell;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(100);

thread_local! {
    static DISPLAY: RefCell<Option<Display>> = const { RefCell::new(None) };
}

struct Display {
    draw: fn(&str),
    /// Outermost first.
    tasks: Vec<Count>,
    due: Instant,
    is_drawn: bool,
}

struct Count {
    doing: &'static str,
    done: u64,
    total: u64,
}

/// Has this thread's progress shown. `draw` puts a line in place of the last, and an empty one erases it.
pub fn show_with(draw: fn(&str)) {
    DISPLAY.set(Some(Display {
        draw,
        tasks: Vec::new(),
        due: Instant::now(),
        is_drawn: false,
    }));
}

fn with(work: impl FnOnce(&mut Display)) {
    DISPLAY.with_borrow_mut(|display| display.as_mut().map(work));
}

/// Lasts until it is dropped. A task within another shows in its place, and shares its first second.
#[must_use]
pub struct Task(());

/// `doing` completes "Cordon is …". `total` is the number of steps, or 0 if that is not known.
pub fn begin(doing: &'static str, total: u64) -> Task {
    with(|display| {
        if display.tasks.is_empty() {
            display.due = Instant::now() + PATIENCE;
        }
        let done = 0;
        display.tasks.push(Count { doing, done, total });
    });
    Task(())
}

/// Counts steps of the innermost task, if there is one.
pub fn advance(steps: u64) {
    with(|display| {
        let Some(task) = display.tasks.last_mut() else {
            return;
        };
        task.done = task.done.saturating_add(steps);
        let now = Instant::now();
        if now >= display.due {
            (display.due, display.is_drawn) = (now + REDRAW, true);
            let share = task.done.saturating_mul(100).checked_div(task.total);
            (display.draw)(&match share {
                Some(share) => format!("{}: {}%", task.doing, share.min(100)),
                None => format!("{}...", task.doing),
            });
        }
    });
}

/// Goes through `items` as one task, with a step for each.
pub fn each<I: Iterator>(
    doing: &'static str,
    total: usize,
    items: I,
) -> impl Iterator<Item = I::Item> + use<I> {
    let task = begin(doing, total as u64);
    items.inspect(move |_| {
        let _lasts = &task;
        advance(1);
    })
}

/// Makes way for other output.
pub fn erase() {
    with(Display::erase);
}

impl Display {
    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            (self.draw)("");
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        with(|display| {
            display.tasks.pop();
            if display.tasks.is_empty() {
                display.erase();
            }
        });
    }
}
