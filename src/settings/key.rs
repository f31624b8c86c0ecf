//! What a settings key is. Its declaration alone decides how it is validated, merged, locked,
//! trusted, suggested and described in the schema.

use super::document::{Node, Value};

#[derive(Debug)]
pub struct Key {
    /// The dotted path.
    pub name: &'static str,
    pub shape: Shape,
    pub power: Power,
    pub scope: Scope,
    pub support: Support,
    /// Keys whose lock binds this one too, because it can grant what they grant.
    pub acts_as: &'static [&'static str],
    /// One sentence, for the schema.
    pub about: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub enum Shape {
    Flag,
    /// Between two bounds, both included.
    Integer(i64, i64),
    /// A string that is not blank.
    Text,
    /// Any string.
    String,
    /// One of these words, the laxest first.
    Choice(&'static [&'static str]),
    /// A table whose members the key's reader checks.
    Table,
    /// Any one of these shapes.
    Either(&'static [Shape]),
    /// Anything: the key's reader checks it.
    Any,
    /// Each entry is a setting of its own, and the layers' entries add up.
    List(&'static Shape),
    /// A list that is one value, because an empty one means something.
    Set(&'static Shape),
    /// Each member is merged as if it were a key of the given shape.
    Map(&'static Shape),
}

impl Shape {
    pub const PORT: Self = Self::Integer(1, 65535);
    pub const PORTS: Self = Self::List(&Self::PORT);
    pub const TEXTS: Self = Self::List(&Self::Text);
    pub const TABLES: Self = Self::List(&Self::Table);
    pub const TEXTS_OR_TABLES: Self = Self::List(&Self::Either(&[Self::Text, Self::Table]));
}

/// Which way a key moves the policy. Locks and distrust stop only what loosens.
#[derive(Debug, Clone, Copy)]
pub enum Power {
    /// An entry restricts. So does `true`, a later choice, or a lower number.
    Tightens,
    /// Any entry or value grants something, except `false`.
    Loosens,
    /// Loosens, but only against denies of no higher standing, so it needs no trust.
    Reopens,
    /// Loosens if this says so of the entry or value.
    LoosensIf(fn(&Node) -> bool),
    /// Loosens if this says so of the new value and the one that it would replace.
    LoosensOver(fn(&Node, &Node) -> bool),
}

/// The layers that may loosen by a key. Any layer may tighten, unless the key is managed-only.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A project once it is trusted.
    Everyone,
    /// Not a project, trusted or not.
    Personal,
    UserOrManaged,
    ManagedOnly,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Enforced,
    /// A value that would loosen is ignored with a warning, which gives this reason.
    Ignored(&'static str),
    /// It restricts and Cordon cannot follow, so any value but `false` stops the start.
    Unenforced,
    /// It tunes another program's mechanism, and passes in silence.
    Irrelevant,
}

impl Key {
    pub const fn new(name: &'static str, shape: Shape, power: Power, about: &'static str) -> Self {
        Self {
            name,
            shape,
            power,
            scope: Scope::Everyone,
            support: Support::Enforced,
            acts_as: &[],
            about,
        }
    }

    /// A loosening that Cordon does not offer.
    pub const fn ignored(name: &'static str, shape: Shape, why: &'static str) -> Self {
        Self::new(name, shape, Power::Loosens, why).support(Support::Ignored(why))
    }

    /// A restriction that Cordon does not offer.
    pub const fn unenforced(name: &'static str, shape: Shape) -> Self {
        let about = "Cordon cannot enforce this, and does not start if it is set.";
        Self::new(name, shape, Power::Tightens, about).support(Support::Unenforced)
    }

    pub const fn irrelevant(name: &'static str) -> Self {
        let about = "Has no bearing on Cordon.";
        Self::new(name, Shape::Any, Power::Tightens, about).support(Support::Irrelevant)
    }

    pub const fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub const fn support(self, support: Support) -> Self {
        Self { support, ..self }
    }

    pub const fn acts_as(self, acts_as: &'static [&'static str]) -> Self {
        Self { acts_as, ..self }
    }

    /// Whether the layers' values add up, where otherwise the highest wins.
    pub fn adds_up(&self) -> bool {
        matches!(
            self.shape,
            Shape::List(_) | Shape::Set(_) | Shape::Map(Shape::List(_))
        )
    }

    /// Whether `new` would loosen the policy. `old` is the value that it would replace.
    pub fn loosens(&self, new: &Node, old: Option<&Node>) -> bool {
        let was_true = old.and_then(Node::flag) == Some(true);
        match (self.power, self.switch(new)) {
            (Power::Tightens, Some(is_true)) => was_true && !is_true,
            (Power::Tightens, None) => old.is_some_and(|old| self.laxity(new) > self.laxity(old)),
            (Power::Loosens | Power::Reopens, Some(is_true)) => is_true && !was_true,
            (Power::Loosens | Power::Reopens, None) => true,
            (Power::LoosensIf(loosens), _) => loosens(new),
            (Power::LoosensOver(loosens), _) => old.is_some_and(|old| loosens(new, old)),
        }
    }

    /// The value as a switch. In a map, `false` is a value like any other: `env` would set it.
    pub fn switch(&self, node: &Node) -> Option<bool> {
        node.flag().filter(|_| !matches!(self.shape, Shape::Map(_)))
    }

    fn laxity(&self, node: &Node) -> Option<i64> {
        match (&node.value, self.shape) {
            (Value::Integer(number), _) => Some(*number),
            (Value::Text(text), Shape::Choice(words)) => {
                let index = words.iter().position(|word| word == text)?;
                Some(-(index as i64))
            }
            _ => None,
        }
    }

    /// Whether leaving the key out can only weaken the policy.
    pub fn restricts(&self) -> bool {
        let can_tighten = !matches!(self.power, Power::Loosens | Power::Reopens);
        can_tighten && matches!(self.support, Support::Enforced | Support::Unenforced)
    }

    /// Likewise with this value. A key that loosens also restricts by `false`, by a list of the
    /// only things allowed, and by a hook, which may refuse.
    pub fn restricts_with(&self, value: &Node) -> bool {
        let withholds = value.flag() == Some(false)
            || matches!(self.shape, Shape::Set(_))
            || matches!(self.name, "hooks" | "disableAllHooks");
        !self.is_lax(value) && (self.restricts() || withholds && self.support == Support::Enforced)
    }

    /// Whether the value asks for no restriction, whatever others of this key may do.
    fn is_lax(&self, value: &Node) -> bool {
        match (self.shape, self.power) {
            // An empty list may mean that nothing is allowed.
            (Shape::Set(_) | Shape::Any, _) => false,
            (Shape::Flag, Power::Tightens) => value.flag() == Some(false),
            (Shape::Choice(words), Power::Tightens) if words.len() > 1 => {
                value.text() == Some(words[0])
            }
            (Shape::Choice(words), Power::LoosensOver(_)) => {
                let mut laxer = words.iter().take_while(|word| **word != "default");
                laxer.any(|word| value.text() == Some(word))
            }
            _ => value.is_empty(),
        }
    }
}

pub fn is_beneath(name: &str, table: &str) -> bool {
    name.strip_prefix(table)
        .is_some_and(|rest| rest.starts_with('.'))
}
