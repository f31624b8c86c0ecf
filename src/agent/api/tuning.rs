//! Fits the user's wishes on thinking and effort to what each model takes.

use cordon_protocol::agent::Options;
use cordon_protocol::models::{self, Catalog, EFFORTS, split_long};

/// The longest reply of a model whose limit is not known, where the API needs one.
pub const USUAL_OUTPUT: u32 = 32_000;
const USUAL_BUDGET: u32 = 16_000;
const SMALLEST_BUDGET: u32 = 1024;
/// A model that is asked for no effort works at no more than this.
const USUAL_EFFORT: &str = "high";
const LONG_WINDOW_BETA: &str = "context-1m-2025-08-07";

pub struct Wishes {
    /// `enabled`, `adaptive` or `disabled`.
    mode: Option<String>,
    tokens: Option<u32>,
    display: Option<String>,
    effort: Option<String>,
    betas: Vec<String>,
}

/// How one request is made.
pub struct Tuning {
    pub model: String,
    pub max_output: Option<u32>,
    pub thinking: Option<Thinking>,
    pub display: Option<String>,
    pub effort: Option<&'static str>,
    pub betas: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thinking {
    Off,
    Adaptive,
    Budget(u32),
}

impl Wishes {
    pub fn new(options: &Options) -> Self {
        Self {
            mode: options.thinking.clone(),
            tokens: options.max_thinking_tokens,
            display: options.thinking_display.clone(),
            effort: options.effort.clone(),
            betas: options.betas.clone(),
        }
    }

    pub fn set_thinking_tokens(&mut self, tokens: Option<u32>) {
        self.tokens = tokens;
        self.mode
            .take_if(|mode| mode == "disabled" && tokens.is_some());
    }

    /// `thinks` says whether this request is worth thinking about.
    pub fn tuning(&self, catalog: &Catalog, name: &str, thinks: bool) -> Tuning {
        let model = catalog.find(name).cloned().unwrap_or_default();
        let thinking = self.thinking(&model).filter(|_| thinks);
        let mut effort = self.effort(catalog, &model);
        if thinking == Some(Thinking::Off) && model.thinking.is_some() {
            // The higher levels are refused without thinking.
            effort = effort.min(rank(USUAL_EFFORT));
        }
        let mut betas = self.betas.clone();
        betas.extend(split_long(name).1.then(|| LONG_WINDOW_BETA.to_owned()));
        Tuning {
            model: name.to_owned(),
            max_output: model.max_output,
            thinking,
            display: self.display.clone(),
            effort: effort.map(|rank| EFFORTS[rank]),
            betas,
        }
    }

    fn thinking(&self, model: &models::Model) -> Option<Thinking> {
        let mode = self.mode.as_deref();
        let room = model.max_output.unwrap_or(USUAL_OUTPUT) - 1;
        let tokens = self.tokens.unwrap_or(USUAL_BUDGET.min(room / 2));
        let tokens = tokens.max(SMALLEST_BUDGET).min(room);
        let budget = (tokens >= SMALLEST_BUDGET).then_some(Thinking::Budget(tokens));
        match model.thinking {
            Some(models::Thinking::None) => None,
            Some(models::Thinking::Always) => Some(Thinking::Adaptive),
            _ if mode == Some("disabled") || self.tokens == Some(0) => Some(Thinking::Off),
            Some(models::Thinking::Adaptive) => Some(Thinking::Adaptive),
            Some(models::Thinking::Budget) => budget,
            // Of a model that is not known, only what the user has asked for.
            None if mode == Some("adaptive") => Some(Thinking::Adaptive),
            None => budget.filter(|_| mode.is_some() || self.tokens.is_some()),
        }
    }

    /// The rank of the highest level that the model takes and that is not above the wish.
    fn effort(&self, catalog: &Catalog, model: &models::Model) -> Option<usize> {
        let wish = catalog.locked_effort.as_ref().or(self.effort.as_ref());
        let cap = catalog.max_effort.as_deref().and_then(rank);
        let most = match wish.and_then(|level| rank(level)) {
            Some(wish) => wish.min(cap.unwrap_or(wish)),
            None => cap.filter(|&cap| Some(cap) < rank(USUAL_EFFORT))?,
        };
        let Some(levels) = &model.efforts else {
            return Some(most);
        };
        let levels = levels.iter().filter_map(|level| rank(level));
        let within = levels.clone().filter(|&level| level <= most).max();
        within.or(levels.min())
    }
}

fn rank(level: &str) -> Option<usize> {
    EFFORTS.iter().position(|known| *known == level)
}
