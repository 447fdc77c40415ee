//! Clients of a broker.

pub(crate) mod bridge;
mod embedded;

pub(crate) use embedded::Embedded;
#[doc(hidden)]
pub use embedded::Subscription;
