//! Turns the settings and the state of another broker into ours. docs/reference/import.md is the
//! manual.
//!
//! Each line of the other broker's configuration ends with a verdict, and one that nothing here
//! recognises stops the import: the result is never more open than the original.

mod document;
mod line;
mod listener;
pub mod moquette;
pub mod mosquitto;
mod output;
mod paths;
mod plan;

pub use output::Target;
pub use paths::{Mapping, Paths};
pub use plan::Plan;
