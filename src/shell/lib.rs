//! Shell text as formats of the parser helper: any line for the permission rules to judge, and the
//! literal lines that may leave the sandbox.

mod documents;
pub mod literal;
mod script;

use cordon_parser::Served;

pub use script::parse;

/// For the `main` of a program that parses shell text.
pub const FORMATS: [Served; 2] = [
    Served::of::<script::Shell>(),
    Served::of::<literal::Literal>(),
];
