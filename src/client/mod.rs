//! Clients of a broker.

mod embedded;

pub use embedded::{Embedded, Subscription};
