//! Who may connect, what they may then do, and the hooks that observe or change messages.

pub mod acl;
mod addresses;
pub mod api;
mod attempt;
pub mod bans;
mod certificate;
mod chain;
mod covers;
pub mod credentials;
pub mod hooks;
pub mod http;
pub mod jwt;
mod limits;
mod observers;
pub mod password;
mod pool;
mod presume;
mod review;
pub mod scram;
mod settings;
mod users;

pub use addresses::{AddressSeat, Addresses};
pub use attempt::{Admission, Attempt, Outcome};
pub use chain::AuthChain;
pub use limits::{ClientLimits, OverRate};
pub use observers::{Event, ObserverThreads, Observers, Prepared};
pub use pool::Pool;
pub use presume::{AbsentClient, Presumed, presume};
pub use review::{ClientIdentity, Grants, Revocable};
pub use settings::{
    AclSettings, AuthSettings, HookSettings, Link, LinkError, LinkSettings, Mode, SessionOwner,
};
pub use users::Users;
